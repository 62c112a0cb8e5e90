"""Screens stored history with another model or recipe, and says what would change. Writes nothing to the database."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import pyarrow as pa

from waferscreen.access.callers import Caller
from waferscreen.errors import NotFoundError
from waferscreen.operations.comparison import Case, Comparison, Refusal, compare
from waferscreen.results.wafers import find_wafer, load_state
from waferscreen.runtime.service import Service
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.screen import zpat_positions
from waferscreen.store import tables
from waferscreen.store.choice import LotChoice, chosen_lots
from waferscreen.store.database import Connection
from waferscreen.store.failures import failed_dies
from waferscreen.store.products import StoredModel, current_method, find_product, find_recipe, stored_model
from waferscreen.store.rows import find_rows
from waferscreen_model.errors import InputError
from waferscreen_model.parallel import in_parallel


@dataclass(frozen=True)
class Candidate:
    """What is not given is the product's own, as of now."""

    model_version: str | None = None
    recipe: Recipe | None = None


@dataclass(frozen=True, eq=False)
class Replayed:
    model_version: str
    stored: Counter[str] = field(default_factory=Counter)
    replayed: Counter[str] = field(default_factory=Counter)
    refusals: list[str] = field(default_factory=list)
    """For each wafer that the candidate cannot screen. It is in neither count."""
    _changes: list[pa.Table] = field(default_factory=list)

    @property
    def changes(self) -> pa.Table:
        return pa.concat_tables(self._changes)

    def add(self, outcome: Comparison | Refusal) -> None:
        if isinstance(outcome, Refusal):
            self.refusals.append(outcome.message)
            return
        self.stored.update(outcome.stored)
        self.replayed.update(outcome.replayed)
        self._changes.append(outcome.changes)


def replay(
    service: Service, caller: Caller, choice: LotChoice, candidate: Candidate, scheduler: str | None = None
) -> Replayed:
    """`scheduler` is the address of a Dask cluster."""
    caller.require("read results", choice.product)
    with service.database.reading() as connection:
        model, recipe = _model_and_recipe(connection, choice.product, candidate)
        lots = chosen_lots(connection, choice)
    if not lots:
        raise NotFoundError(f"Product {choice.product} has no stored lot in that period.")
    service.bundles.load(model).threshold(recipe.target_yield)
    result = Replayed(model.version)
    for outcome in _compare_all(service, (_cases(service, caller, lot, model, recipe) for lot in lots), scheduler):
        result.add(outcome)
    if not result.stored:
        raise InputError(f"Model {model.version} can screen none of these wafers. {result.refusals[0]}")
    return result


def _compare_all(service: Service, lots: Iterable[list[Case]], scheduler: str | None) -> Iterator[Comparison | Refusal]:
    if scheduler is None:
        return in_parallel(partial(compare, service.bundles, service.measurements), chain.from_iterable(lots))
    try:
        from waferscreen.operations.cluster import compare_on_cluster
    except ModuleNotFoundError:
        raise InputError('A scheduler needs the dask extra: pip install ".[dask]".') from None
    return compare_on_cluster(scheduler, service.settings, lots)


def _model_and_recipe(connection: Connection, product: str, candidate: Candidate) -> tuple[StoredModel, Recipe]:
    find_product(connection, product)
    version = candidate.model_version
    model = stored_model(connection, product, version) if version else current_method(connection, product).model
    return model, candidate.recipe or find_recipe(connection, product=product).recipe


def _cases(
    service: Service, caller: Caller, wafer_ids: Sequence[int], model: StoredModel, recipe: Recipe
) -> list[Case]:
    """A short snapshot for each lot, since one that lasted for hours would hold up the database's own cleaning."""
    with service.database.reading() as connection:
        states = [load_state(connection, find_wafer(connection, caller, "read results", one)) for one in wafer_ids]
        (lot,) = find_rows(connection, tables.lots, id=states[0].record.lot_id)
        confirmed, positions = failed_dies(connection, lot_id=lot.id), lot.zpat_positions
    # Only a closed lot has Z-PAT positions. They are found again if the candidate has another limit for them.
    if positions is not None and states[0].revision.recipe.recipe.limits.zpat_share != recipe.limits.zpat_share:
        positions = zpat_positions(recipe, (state.revision.results for state in states))
    return [
        Case(state, [die.die_row for die in confirmed if die.wafer_id == state.record.id], model, recipe, positions)
        for state in states
    ]
