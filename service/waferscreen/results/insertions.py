"""A stored die at its other insertions. Of a product that the caller's key is not for, it tells only a rejection."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from waferscreen.access.callers import Caller
from waferscreen.errors import NotFoundError
from waferscreen.records import Record
from waferscreen.results.dies import DieResult
from waferscreen.results.explaining import Numbers, inspect, numbers
from waferscreen.results.wafers import WaferState, find_wafer, joined_wafer, load_state, wafer_record
from waferscreen.runtime.service import Service
from waferscreen.screening.insertions import Earlier, EarlierWafer, Match
from waferscreen.screening.result_table import integers
from waferscreen.store.database import Connection
from waferscreen.store.links import namesakes
from waferscreen.store.wafers import wafer_row
from waferscreen_model.insertion import earlier_name, origin
from waferscreen_model.wafer import Spec, Wafer


class DieAtInsertion(Record):
    product: str
    rejected: bool
    """By that insertion itself."""
    die: DieResult | None
    """Null if the key is not for that product."""


class ValuePairs(Record):
    """The lists have a value for each die row."""

    test: str
    product: str
    earlier_unit: str
    later_unit: str
    earlier: Numbers
    later: Numbers


def list_insertions(
    service: Service, caller: Caller, wafer_id: int, row: int, revision: int | None = None
) -> list[DieAtInsertion]:
    """Earliest first, with this one among them. The others are as they stand now."""
    with service.database.reading() as connection:
        state = load_state(connection, find_wafer(connection, caller, "read results", wafer_id), revision)
        state.check_row(row)
        linked = (_state(connection, seen.wafer_id) for link in state.revision.links for seen in link.wafers)
        found = [(other, own) for other, own, later in _same_dies(list(linked), state) if later == row]
        found.append((state, row))
        shown = {other.record.id for other, _ in found}
        others = (_state(connection, one.id) for one in namesakes(connection, [wafer_id]) if one.id not in shown)
        for other in sorted(others, key=lambda other: len(other.revision.links)):
            if any(seen.wafer_id == wafer_id for link in other.revision.links for seen in link.wafers):
                found += [(other, later) for _, own, later in _same_dies([state], other) if own == row]
    return [_at_insertion(caller, *one) for one in found]


def value_pairs(
    service: Service, caller: Caller, wafer_id: int, test: str, product: str, revision: int | None = None
) -> ValuePairs:
    """A test's results on a wafer, beside the same dies' at the earlier insertion `product`."""
    caller.require("read results", product)
    with inspect(service, caller, wafer_id, revision) as stored:
        wafer, test = joined_wafer(service, stored.state.revision, [product]), origin(test, [product])[1]
    names = (earlier_name(product, test), test)
    if not set(names) <= set(wafer.tests):
        raise NotFoundError(f"{wafer.name} does not have the test {test} both here and at {product}.")
    earlier, later = (numbers(stored.state.revision.by_row(one, np.nan)) for one in wafer.with_tests(names).values.T)
    units = [wafer.specs.get(name, Spec()).unit for name in names]
    return ValuePairs(
        test=test, product=product, earlier_unit=units[0], later_unit=units[1], earlier=earlier, later=later
    )


def _state(connection: Connection, wafer_id: int) -> WaferState:
    row = wafer_row(connection, wafer_id)
    assert row is not None
    return load_state(connection, wafer_record(row))


def _same_dies(earlier: Sequence[WaferState], later: WaferState) -> Iterator[tuple[WaferState, int, int]]:
    """Each pair of die rows, with its earlier wafer. There is none if the later wafer's ids were not believed."""
    if any(hold.cause == "earlier_misfit" for hold in later.revision.summary.holds):
        return
    for product in dict.fromkeys(state.record.product for state in earlier):
        states = {_ids(state): state for state in earlier if state.record.product == product}
        match = Match.of(Earlier(product, list(states)), _ids(later).dies, later.revision.recipe.recipe)
        for one, places in match.pairs:
            rows = states[one].revision.standing[places >= 0], later.revision.standing[places[places >= 0]]
            yield from ((states[one], there, here) for there, here in np.transpose(rows).tolist())


def _ids(state: WaferState) -> EarlierWafer:
    table, summary = state.standing_table, state.revision.summary
    x, y, part_id = integers(table, "die_x"), integers(table, "die_y"), table["part_id"].fill_null("").to_numpy()
    dies = Wafer.of(np.empty((len(table), 0)), (), wf_key=summary.wf_key, die_x=x, die_y=y, part_id=part_id)
    return EarlierWafer(replace(dies, sublot=summary.sublot), np.zeros(len(table), np.bool_))


def _at_insertion(caller: Caller, state: WaferState, row: int) -> DieAtInsertion:
    product, own = state.record.product, state.own_shipping
    die = DieResult(**state.table.slice(row, 1).to_pylist()[0]) if caller.covers(product) else None
    return DieAtInsertion(product=product, rejected=own.rejected[row], die=die)
