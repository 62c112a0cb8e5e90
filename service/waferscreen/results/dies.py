"""Dies across lots, and one die's neighbours and history."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from waferscreen.access.callers import Caller
from waferscreen.records import Page, Record
from waferscreen.results.failures import Failure, WithdrawnFailure, with_notes, withdrawn_failures_of_die
from waferscreen.results.test_names import known_tests, matching_tests
from waferscreen.results.wafers import WaferRecord, WaferState, get_state, load_state
from waferscreen.runtime.service import Service
from waferscreen.screening.result_table import decided, integers
from waferscreen.screening.shipping import WITHDRAWN, Disposition, Status
from waferscreen.store.failures import failures_of_die
from waferscreen.store.paging import Paging, cursor_at
from waferscreen.store.search import DieFilter, Place, die_count, find_dies
from waferscreen.store.tables import DIE_ORDER
from waferscreen_model.wafer import ABSENT

MOST_COUNTED = 100_000
_EXPORT_PAGE = 5000
_NEIGHBOURS = 8


class DieResult(Record):
    lot_key: str
    wf_key: str
    die_x: int | None
    die_y: int | None
    part_id: str | None
    site: int | None
    hard_bin: int | None
    soft_bin: int | None
    decision: str
    score: float | None
    p_value: float | None
    reason: str | None
    top_tests: list[str]
    rules: list[str]
    ships: bool
    wafer_status: Status
    wafer_id: int
    die_row: int


class ScreenedDie(DieResult):
    """A row of the result table."""

    top_measured: list[float | None]
    top_expected: list[float | None]
    sublot: str | None
    attempts: int | None
    """How often it was tested. Null in the first database format."""
    screened_before: bool
    """An earlier test of this die was screened, so it ships only if released."""
    in_doubt: bool
    """Its pass may hide a fail, so it ships only if released. `reason` says what else would settle it."""
    rejected_at: str | None
    """The product of an earlier insertion that rejected it. It ships only if it is released there."""


class StoredDie(DieResult):
    product: str
    revision: int
    model_version: str
    scored_at: datetime
    received_at: datetime
    """When its wafer first arrived."""
    sequence: int
    """Its wafer's, for a disposition."""


class DieDetail(Record):
    wafer: WaferRecord
    revision: int
    die: ScreenedDie
    neighbours: list[ScreenedDie]
    history: list[StoredDie]
    """Its result in each revision that has it, oldest first. One whose table was dropped gives no score."""
    dispositions: list[Disposition]
    """Its own and its wafer's."""
    failures: list[Failure]
    withdrawn_failures: list[WithdrawnFailure]


def with_test_in_full(service: Service, caller: Caller, wanted: DieFilter) -> DieFilter:
    """Where a number or a part of a name fits just one test, the filter with that test's name."""
    if not wanted.test:
        return wanted
    found = matching_tests(wanted.test, known_tests(service, caller, wanted.product, wanted.test))
    return wanted.model_copy(update={"test": found[0]}) if len(found) == 1 else wanted


def list_dies(service: Service, caller: Caller, wanted: DieFilter, paging: Paging) -> Page[StoredDie]:
    """Current results, the most recently scored wafer first."""
    found = _find(service, caller, wanted, paging.place(Place), paging.limit + 1)
    cursor = cursor_at(_place(found[-2])) if len(found) > paging.limit else None
    return Page(items=[StoredDie(**die) for die in found[: paging.limit]], next_cursor=cursor)


def count_dies(service: Service, caller: Caller, wanted: DieFilter) -> int:
    """Up to `MOST_COUNTED`."""
    with service.database.reading() as connection:
        return die_count(connection, wanted, caller.scope("read results", wanted.product), MOST_COUNTED)


def export_dies(service: Service, caller: Caller, wanted: DieFilter) -> Iterator[pa.Table]:
    """Every match, in at least one table. No connection is held between tables."""
    after = None
    while True:
        found = _find(service, caller, wanted, after, _EXPORT_PAGE)
        columns = {name: [die[name] for die in found] for name in StoredDie.model_fields}
        columns |= {name: [time.isoformat() for time in columns[name]] for name in ("scored_at", "received_at")}
        lists = {name: pa.array(columns[name], pa.list_(pa.string())) for name in ("top_tests", "rules")}
        yield pa.table(columns | lists)
        if len(found) < _EXPORT_PAGE:
            return
        after = _place(found[-1])


def get_die(service: Service, caller: Caller, wafer_id: int, row: int, revision: int | None = None) -> DieDetail:
    """The result, neighbours and dispositions are as they were at `revision`."""
    state = get_state(service, caller, wafer_id, revision)
    state.check_row(row)
    with service.database.reading() as connection:
        states = (load_state(connection, state.record, number) for number in range(1, state.record.revision + 1))
        history = [_as_stored(one, row) for one in states if row < len(one.table)]
        confirmed = with_notes(connection, failures_of_die(connection, wafer_id, row))
        withdrawn = withdrawn_failures_of_die(connection, wafer_id, row)
    die, *neighbours = state.table.take([row, *_neighbours(state.table, row)]).to_pylist()
    return DieDetail(
        wafer=state.record,
        revision=state.revision.number,
        die=die,
        neighbours=neighbours,
        history=history,
        dispositions=[made for made in state.dispositions if made.die_row in (None, row)],
        failures=confirmed,
        withdrawn_failures=withdrawn,
    )


def _find(service: Service, caller: Caller, wanted: DieFilter, after: Place | None, limit: int) -> list[dict[str, Any]]:
    caller.require("read results", wanted.product)
    with service.database.reading() as connection:
        return find_dies(connection, wanted, caller.products, after, limit)


def _place(die: dict[str, Any]) -> Any:
    return tuple(die[name] for name in DIE_ORDER)


def _as_stored(state: WaferState, row: int) -> StoredDie:
    revision = state.revision
    origin = {"revision": revision.number, "model_version": revision.model.version, "scored_at": revision.created_at}
    wafer = state.record.model_dump(include={"product", "received_at", "sequence"})
    return StoredDie(**state.table.slice(row, 1).to_pylist()[0], **origin, **wafer)


def _neighbours(results: pa.Table, row: int) -> list[int]:
    """The nearest tested dies, which under sampled probing are not the adjacent ones."""
    x, y = integers(results, "die_x"), integers(results, "die_y")
    located = np.flatnonzero((x != ABSENT) & (y != ABSENT) & ~decided(results, WITHDRAWN))
    if row not in located:
        return []
    distance = np.hypot(x[located] - float(x[row]), y[located] - float(y[row]))
    return [int(other) for other in located[np.argsort(distance, kind="stable")[1 : _NEIGHBOURS + 1]]]
