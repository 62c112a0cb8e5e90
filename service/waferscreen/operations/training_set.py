"""The stored wafers and confirmed failures that a model may learn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

from waferscreen.runtime.service import Service
from waferscreen.screening.shipping import WITHHELD
from waferscreen.store.failures import failed_dies
from waferscreen.store.history import load_revision
from waferscreen.store.links import Flow, wafer_key
from waferscreen.store.lots import LotChoice, chosen_lots
from waferscreen.store.products import Method, current_method
from waferscreen_model.names import name_key
from waferscreen_model.wafer import Wafer


@dataclass(frozen=True)
class StoredTrainingSet:
    """Dies that the model screened stay in, or the threshold would tighten with every cycle."""

    method: Method
    lots: Sequence[Sequence[int]]
    """The ids of their wafers, but for the held and the scrapped."""
    failure_rows: Mapping[int, Sequence[int]]
    """By wafer, its rows of `stored_wafer`. In any of the product's lots, but for the held and the scrapped."""
    failures_withheld: int

    @property
    def wafer_ids(self) -> list[int]:
        return list(chain.from_iterable(self.lots))


def find_training_set(service: Service, choice: LotChoice, but_lots: Sequence[str] = ()) -> StoredTrainingSet:
    left_out = set(map(name_key, but_lots))
    with service.database.reading() as connection:
        method = current_method(connection, choice.product)
        lots = chosen_lots(connection, choice, lambda one: one.status not in WITHHELD and one.lot_match not in left_out)
        dies = failed_dies(connection, product=choice.product)
        rows = {
            wafer_id: load_revision(connection, wafer_id).standing.searchsorted([die.die_row for die in own]).tolist()
            for wafer_id, own in groupby((die for die in dies if die.status not in WITHHELD), lambda die: die.wafer_id)
        }
    return StoredTrainingSet(method, lots, rows, sum(die.status in WITHHELD for die in dies))


def stored_wafer(service: Service, wafer_id: int, after: tuple[str, ...]) -> Wafer:
    """With its results at the earlier insertions `after`, whether or not the model that screened it read those."""
    with service.database.reading() as connection:
        revision, key = load_revision(connection, wafer_id), wafer_key(connection, wafer_id)
        earlier = Flow(connection).earlier(replace(revision.model, after=after), revision.recipe.recipe, key)
    return service.measurements.joined(revision, earlier, after)
