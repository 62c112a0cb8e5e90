"""Screens stored history with another model or recipe, and says what would change. Writes nothing to the database."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import pyarrow as pa

from waferscreen.access.callers import Caller
from waferscreen.errors import NotFoundError
from waferscreen.replays.comparison import Case, Comparison, compare
from waferscreen.results.wafers import find_wafer, load_state
from waferscreen.runtime.service import Service
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.screen import zpat_positions
from waferscreen.store import tables
from waferscreen.store.failures import failed_dies
from waferscreen.store.links import Flow, wafer_key
from waferscreen.store.lots import LotChoice, chosen_lots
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
    stored: Counter[str]
    replayed: Counter[str]
    changes: pa.Table
    refusals: list[str]
    """For each wafer that the candidate cannot screen. It is in neither count."""


def replay(
    service: Service, caller: Caller, choice: LotChoice, candidate: Candidate, scheduler: str | None = None
) -> Replayed:
    """`scheduler` is the address of a Dask cluster."""
    product, version = choice.product, candidate.model_version
    caller.require("read results", product)
    with service.database.reading() as connection:
        find_product(connection, product)
        model = stored_model(connection, product, version) if version else current_method(connection, product).model
        recipe = candidate.recipe or find_recipe(connection, product=product).recipe
        lots = chosen_lots(connection, choice, lambda wafer: wafer.status != "withdrawn")
    if not lots:
        raise NotFoundError(f"Product {product} has no stored lot in that period.")
    service.bundles.load(model).threshold(recipe.target_yield)
    outcomes = list(_compare_all(service, (_cases(service, caller, lot, model, recipe) for lot in lots), scheduler))
    refusals = [outcome for outcome in outcomes if isinstance(outcome, str)]
    if not (compared := [outcome for outcome in outcomes if isinstance(outcome, Comparison)]):
        raise InputError(f"Model {model.version} can screen none of these wafers. {refusals[0]}")
    stored, replayed = Counter[str](), Counter[str]()
    for comparison in compared:
        stored.update(comparison.stored)
        replayed.update(comparison.replayed)
    return Replayed(model.version, stored, replayed, pa.concat_tables(one.changes for one in compared), refusals)


def _compare_all(service: Service, lots: Iterable[list[Case]], scheduler: str | None) -> Iterator[Comparison | str]:
    if scheduler is None:
        return in_parallel(partial(compare, service.bundles, service.measurements), chain.from_iterable(lots))
    try:
        from waferscreen.replays.cluster import compare_on_cluster
    except ModuleNotFoundError:
        raise InputError('A scheduler needs the dask extra: pip install ".[dask]".') from None
    return compare_on_cluster(scheduler, service.settings, lots)


def _cases(
    service: Service, caller: Caller, wafer_ids: Sequence[int], model: StoredModel, recipe: Recipe
) -> list[Case]:
    """A short snapshot for each lot, since one that lasted for hours would hold up the database's own cleaning."""
    with service.database.reading() as connection:
        states = [load_state(connection, find_wafer(connection, caller, "read results", one)) for one in wafer_ids]
        (lot,) = find_rows(connection, tables.lots, id=states[0].record.lot_id)
        confirmed, positions = failed_dies(connection, lot_id=lot.id), lot.zpat_positions
        flow = Flow(connection)
        earlier = {one: flow.earlier(model, recipe, wafer_key(connection, one)) for one in wafer_ids}
    # Only a closed lot has Z-PAT positions. They are found again if the candidate has another limit for them.
    if positions is not None and states[0].revision.recipe.recipe.limits.zpat_share != recipe.limits.zpat_share:
        positions = zpat_positions(recipe, (state.standing_table for state in states))
    return [
        Case(state, [die.die_row for die in confirmed if die.wafer_id == one], model, recipe, positions, earlier[one])
        for one, state in zip(wafer_ids, states, strict=True)
    ]
