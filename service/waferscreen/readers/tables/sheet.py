"""A table of any format, and the dies that its rows name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from waferscreen.attempts.identity import joint_codes
from waferscreen.readers.dies import Group, Names, group, in_good_bin, rows_by_code
from waferscreen.readers.options import ReadOptions, check_limit
from waferscreen.readers.tables.cells import VERDICT_WORDS, Column, is_text, stored_type
from waferscreen.readers.tables.columns import DIE_ROLES, MAPPING_HINT, VAGUE_VERDICT, Columns, plain
from waferscreen.readers.tables.lookalikes import check_no_unread_fails, check_suspect, suspects
from waferscreen.readers.tables.times import read_times
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import ABSENT, Indices, Mask, Setup, Spec, Wafer

_SUMMARY = r"(?i)^((grand |sub)?totals?|sum|mean|average|avg|median|std ?dev|stdev|min|max):?$"
_UNNAMED = Names("", "", "")


@dataclass(frozen=True, eq=False)
class Sheet:
    """Columns are fetched a few at a time, so that a large file is never in memory twice."""

    schema: pa.Schema
    rows: int
    fetch: Callable[[Sequence[int]], list[pa.ChunkedArray]]
    """Takes positions in ascending order. May be called from several threads."""
    place: Callable[[int], str] = lambda row: f"row {row + 1}"
    escaped: bool = False
    wafer: Names = _UNNAMED
    """For rows that do not name their own."""
    specs: Mapping[str, Spec] = field(default_factory=dict)
    setup: Setup = field(default_factory=Setup)
    started: tuple[float, bool] = (np.nan, False)
    """The test time of rows that have no column for it, and whether it is local."""

    def columns(self, positions: Sequence[int]) -> dict[int, Column]:
        ordered = sorted(positions)
        return {
            position: Column(self.schema.field(position).name, cells, self.place, self.escaped)
            for position, cells in zip(ordered, self.fetch(ordered) if ordered else [], strict=True)
        }

    def text_columns(self, positions: Sequence[int]) -> list[int]:
        types = self.schema.types
        return [position for position in positions if is_text(stored_type(types[position]))]


@dataclass(frozen=True, eq=False)
class Rows:
    """The ids of a table's rows, before they are sorted into wafers."""

    keys: list[Names]
    wafers: Indices
    """Each row's place in `keys`."""
    dies: Wafer
    """Has no tests."""

    def take(self, rows: Indices) -> "Rows":
        return Rows(self.keys, self.wafers[rows], self.dies.take(rows))

    def groups(self, options: ReadOptions) -> list[Group]:
        return [group(self.dies, rows, self.keys[self.wafers[rows[0]]], options) for rows in rows_by_code(self.wafers)]


def read_rows(sheet: Sheet, layout: Columns, options: ReadOptions) -> Rows:
    if not sheet.rows:
        raise InputError("the table has no rows of dies.")
    positions = {role: position for role, position in layout.roles.items() if role in DIE_ROLES}
    fetched = sheet.columns(list(positions.values()))
    ids = {role: fetched[position] for role, position in positions.items()}
    if ("die_x" in ids) != ("die_y" in ids):
        raise InputError(f"column {(ids.get('die_x') or ids['die_y']).name!r} is the only coordinate; {MAPPING_HINT}.")
    if "passed" not in ids and (verdicts := _verdicts_by_content(sheet, layout, options)):
        ids["passed"] = verdicts
    dies = Wafer.of(np.empty((sheet.rows, 0)), (), setup=sheet.setup, **_die_columns(ids, sheet, options))
    coded = [
        ids[role].coded() if role in ids else (np.array([default], dtype=object), np.zeros(sheet.rows, np.intp))
        for role, default in sheet.wafer._asdict().items()
    ]
    wafers, firsts = joint_codes(*(codes for _, codes in coded))
    check_limit(len(firsts), options.limits.wafers, "wafers")
    rows = Rows(list(map(Names, *(names[codes[firsts]] for names, codes in coded))), wafers, dies)
    _check_all_are_dies(rows, ids)
    _check_lookalikes(sheet, layout, ids, dies, options)
    return rows


def _die_columns(ids: Mapping[str, Column], sheet: Sheet, options: ReadOptions) -> dict[str, Any]:
    count = sheet.rows
    dies: dict[str, Any] = {
        role: ids[role].integers() if role in ids else np.full(count, ABSENT, dtype=np.int32)
        for role in ("die_x", "die_y", "site", "hard_bin", "soft_bin")
    }
    good_bin, binned = in_good_bin(dies["hard_bin"], dies["soft_bin"], options)
    verdicts = ids["passed"].verdicts() if "passed" in ids else np.full(count, -1)
    dies |= {"passed": np.where(verdicts < 0, good_bin, verdicts > 0), "has_verdict": binned | (verdicts >= 0)}
    if "aborted" in ids:
        dies["aborted"] = ids["aborted"].verdicts() > 0
    if "part_id" in ids:
        dies["part_id"] = ids["part_id"].texts()
    dies["tested_at"], dies["local_time"] = read_times(ids["tested_at"]) if "tested_at" in ids else sheet.started
    return dies


def _verdicts_by_content(sheet: Sheet, layout: Columns, options: ReadOptions) -> Column | None:
    """A column with a vague name such as Result is the verdict if it says pass or fail."""
    vague = [at for at, name in _unexplained(sheet, layout, options).items() if VAGUE_VERDICT.fullmatch(plain(name))]
    for column in sheet.columns(sheet.text_columns(vague)).values():
        if any(text.casefold() in VERDICT_WORDS for text in column.distinct[0].to_pylist()):
            return column
    return None


def _unexplained(sheet: Sheet, layout: Columns, options: ReadOptions) -> dict[int, str]:
    """The names of the columns that have no role and no mapping."""
    names = sheet.schema.names
    return {at: names[at] for at in (*layout.aside, *layout.others) if names[at] not in options.columns}


def _check_lookalikes(
    sheet: Sheet, layout: Columns, ids: Mapping[str, Column], dies: Wafer, options: ReadOptions
) -> None:
    """A column with a unit is a test, whatever its name."""
    names = _unexplained(sheet, layout, options)
    unitless = {at: name for at, name in names.items() if name not in sheet.specs or not sheet.specs[name].unit}
    found = suspects(unitless, {*ids, *["wf_key"] * bool(sheet.wafer.wf_key or options.wf_key)})
    for at, column in sheet.columns(list(found)).items():
        check_suspect(column, found[at])
    for column in sheet.columns([] if "passed" in ids else sheet.text_columns(list(names))).values():
        check_no_unread_fails(column, dies)


def _check_all_are_dies(rows: Rows, ids: Mapping[str, Column]) -> None:
    """Refuse totals, unlabelled limits and ids that are written only on their first row."""
    dies = rows.dies
    for role in ("lot_key", "wf_key", "part_id"):
        if role in ids:
            texts, codes = ids[role].distinct
            summary = pc.match_substring_regex(texts, _SUMMARY).to_numpy(zero_copy_only=False)[codes]
            _refuse_first(ids, role, summary, "marks a summary, not a die; remove the row")
    for role, given in (("die_x", dies.die_x != ABSENT), ("die_y", dies.die_y != ABSENT)):
        _refuse_first(ids, role, ~given & ((dies.die_x != ABSENT) | (dies.die_y != ABSENT)), "leaves half a position")
    located = dies.located
    unnamed = ~(located | (dies.site != ABSENT) | dies.has_verdict)
    unnamed[unnamed] = dies.part_id[unnamed] == ""
    for role, blank_keys in zip(("lot_key", "wf_key"), (np.array(rows.keys, dtype=object) == "").T, strict=False):
        blank = blank_keys[rows.wafers]
        if (~blank & (located | unnamed)).any():
            _refuse_first(ids, role, blank & (located | unnamed), "leaves the row's die unknown; fill it in")
    mapped = np.bincount(rows.wafers[located], minlength=len(rows.keys)) > 0
    _refuse_first(ids, "die_x", unnamed & mapped[rows.wafers], "names no die")


def _refuse_first(ids: Mapping[str, Column], role: str, wrong: Mask, problem: str) -> None:
    if role in ids and wrong.any():
        ids[role].refuse(int(np.argmax(wrong)), problem)
