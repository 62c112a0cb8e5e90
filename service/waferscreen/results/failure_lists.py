"""Matches a list of returns to stored dies, row by row, and records it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from pydantic import ValidationError

from waferscreen.access.callers import Caller
from waferscreen.errors import describe_faults
from waferscreen.readers.containers import Upload
from waferscreen.readers.die_lists import ListedDie, read_die_list
from waferscreen.readers.options import UPLOAD_LIMITS
from waferscreen.readers.reading import estimate_bytes
from waferscreen.records import Record
from waferscreen.results.failures import DieReport, FailureReport, Recorded, record_reports
from waferscreen.runtime.service import Service
from waferscreen.screening.holds import listed
from waferscreen.store.database import Connection, Row
from waferscreen.store.failures import dies_named
from waferscreen.store.products import find_product, find_recipe
from waferscreen.store.rows import find_rows
from waferscreen.store.tables import lots
from waferscreen.store.wafers import wafers_of_lots
from waferscreen_model.errors import InputError
from waferscreen_model.names import name_key

_Named = TypeVar("_Named")

MAX_FAILURES_PER_FILE = 10_000
_LONGEST_PADDED_ID = 20


class MatchedDie(Record):
    wafer_id: int
    die_row: int
    lot_key: str
    wf_key: str
    die_x: int | None
    die_y: int | None
    part_id: str | None
    decision: str
    ships: bool


class MatchedRow(Record):
    place: str
    """The file and the row."""
    given: str
    """The row's ids, as written."""
    die: MatchedDie | None = None
    report: DieReport | None = None
    """What would be recorded."""
    problem: str | None = None


def match_failures(
    service: Service, caller: Caller, product: str, uploads: Sequence[Upload], report: FailureReport
) -> list[MatchedRow]:
    """Records nothing. A row's own source replaces the report's, and its comment comes before the report's."""
    caller.require("decide", product)
    with service.database.reading() as connection:
        find_product(connection, product)
        options = find_recipe(connection, product=product).recipe.read_options()
    options = replace(options, limits=replace(UPLOAD_LIMITS, dies=MAX_FAILURES_PER_FILE))
    with service.admission.work(estimate_bytes(uploads, options)), service.database.reading() as connection:
        finder = _Finder(connection, product)
        return [_matched(finder, row, report) for row in read_die_list(uploads, options)]


def record_failures(
    service: Service, caller: Caller, product: str, uploads: Sequence[Upload], report: FailureReport
) -> Recorded:
    """If any row fits no stored die, or several, nothing is recorded."""
    rows = match_failures(service, caller, product, uploads, report)
    if problems := [f"{row.place}: {row.problem}" for row in rows if row.problem]:
        raise InputError(f"Nothing was recorded: {len(problems):,} of {len(rows):,} rows failed. {listed(problems)}")
    return record_reports(service, caller, [row.report for row in rows if row.report])


def _matched(finder: "_Finder", row: ListedDie, report: FailureReport) -> MatchedRow:
    ids = {"lot": row.lot_key, "sublot": row.sublot, "wafer": row.wf_key, "die_x": row.die_x, "die_y": row.die_y}
    given = ", ".join(f"{name} {text}" for name, text in (ids | {"part": " or ".join(row.part_ids)}).items() if text)
    said = {"source": row.source or report.source, "comment": f"{row.comment}\n{report.comment}"}
    try:
        die = MatchedDie.of(finder.die(row))
        found = DieReport(wafer_id=die.wafer_id, die_row=die.die_row, **said)
    except InputError as error:
        return MatchedRow(place=row.place, given=given, problem=str(error))
    except ValidationError as error:
        return MatchedRow(place=row.place, given=given, problem=describe_faults(error.errors()))
    return MatchedRow(place=row.place, given=given, die=die, report=found)


@dataclass(frozen=True, eq=False)
class _Finder:
    connection: Connection
    product: str
    _wafers: dict[str, Sequence[Row]] = field(default_factory=dict)

    def die(self, row: ListedDie) -> Row:
        position = row.position
        if not (position or row.part_ids):
            raise InputError("The row has neither coordinates nor a part id.")
        # A position means nothing without its wafer, so there a blank is the name of an unnamed one.
        wafer_ids = self._wafer_ids(row, blank_is_any=bool(row.part_ids))
        if not row.part_ids or (position and row.lot_key and row.wf_key):
            return _agreeing(_only(dies_named(self.connection, self.product, wafer_ids, position), position), row)
        found = dies_named(self.connection, self.product, wafer_ids, position, _spellings(row.part_ids))
        found = _called(row.wf_key, found, lambda die: die.wf_key) if row.wf_key else found
        return _only([die for die in found if die.part_id in row.part_ids] or found, position, row.part_ids)

    @cached_property
    def _lots(self) -> Sequence[Row]:
        return find_rows(self.connection, lots, product=self.product)

    def _wafer_ids(self, row: ListedDie, blank_is_any: bool) -> list[int] | None:
        if blank_is_any and not row.lot_key:
            return None
        if row.lot_key not in self._wafers:
            own = _called(row.lot_key, self._lots, lambda lot: lot.lot_key)
            self._wafers[row.lot_key] = wafers_of_lots(self.connection, [lot.id for lot in own])
        if not (members := self._wafers[row.lot_key]):
            raise InputError(f"The product has no lot {row.lot_key!r}." if row.lot_key else "The row names no lot.")
        found = members if blank_is_any and not row.wf_key else _called(row.wf_key, members, lambda one: one.wf_key)
        if not found:
            raise InputError(f"The lot has no wafer {row.wf_key!r}, only {listed([one.wf_key for one in members])}.")
        of_sublot = _called(row.sublot, found, lambda wafer: wafer.summary.get("sublot", "")) if row.sublot else []
        return [wafer.id for wafer in of_sublot or found]


def _called(name: str, stored: Sequence[_Named], name_of: Callable[[_Named], str]) -> list[_Named]:
    """Those of that name or, if there are none, those that a spreadsheet would turn into it."""
    same = [one for one in stored if name_key(name_of(one)) == name_key(name)]
    return same or [one for one in stored if _as_number(name_of(one)) == _as_number(name)]


def _as_number(name: str) -> str:
    """`840138.000` and `0840138` are both saved as `840138`."""
    match = re.fullmatch(r"0*(\d+)(?:[.,](\d*?)0*)?", name)
    return f"{match[1]}.{match[2] or ''}".removesuffix(".") if match else name_key(name)


def _spellings(part_ids: Sequence[str]) -> list[str]:
    """With the leading zeros that a spreadsheet may have dropped."""
    numbers = [number for number in map(_as_number, part_ids) if number.isdigit()]
    return [*part_ids, *(one.zfill(width) for one in numbers for width in range(len(one), _LONGEST_PADDED_ID + 1))]


def _only(found: Sequence[Row], position: tuple[int, int] | None, part_ids: Sequence[str] = ()) -> Row:
    if len(found) == 1:
        return found[0]
    ids = [f"die_x {position[0]}, die_y {position[1]}"] if position else []
    ids += [f"the part id {' or '.join(part_ids)}"] if part_ids else []
    advice = "; give its lot, sublot and wafer" if found else ""
    raise InputError(f"{'More than one' if found else 'No'} stored die has {' and '.join(ids)}{advice}.")


def _agreeing(die: Row, row: ListedDie) -> Row:
    if die.part_id and row.part_ids and _as_number(die.part_id) not in map(_as_number, row.part_ids):
        raise InputError(f"The die at these coordinates is part {die.part_id}, not {' or '.join(row.part_ids)}.")
    return die
