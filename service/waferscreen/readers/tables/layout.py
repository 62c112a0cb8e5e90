"""Finds the header, the preamble and the unit and limit rows among the first rows of a CSV file or a worksheet."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from waferscreen.readers.dies import Names, one_line, tidy_name
from waferscreen.readers.tables.cells import ANY_NUMBER, BLANKS, unescape_formula
from waferscreen.readers.tables.columns import DIE_ROLES, plain, role_of
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Setup, Spec

Row = Sequence[str]

_IS_NUMBER = re.compile(ANY_NUMBER).match
_MOST_HEAD_ROWS = 1000
_WIDE_ROW, _ENOUGH_WIDE_ROWS = 30, 16
_LONGEST_ID_WORD = 24
_SPEC_ROLES = ("unit", "low", "high", "test_number", "test_name")
_NAMING_ROLES = ("lot_key", "wf_key", "die_x", "part_id", "passed")
_SETUP_WORDS = {
    "part_type": ("parttype", "parttyp", "device", "devicename"),
    "program": ("program", "programname", "testprogram", "job", "jobname", "jobnam"),
    "revision": ("revision", "programrevision", "programrev", "jobrev"),
    "insertion": ("insertion", "testcode", "testcod", "teststep"),
    "temperature": ("temperature", "temp", "testtemp", "tsttemp"),
    "flat": ("flat", "notch", "waferflat"),
}
_SIDES = {"up": "up", "top": "up", "right": "right", "down": "down", "bottom": "down", "left": "left"}


@dataclass(frozen=True)
class TableLayout:
    names: list[str]
    first_die: int
    """How many rows come before the first die."""
    wafer: Names
    """As the lines above the header give them."""
    specs: dict[str, Spec]
    setup: Setup
    label_column: int | None
    """The column that says which row holds the units or a limit."""


def head_of(rows: Iterable[Row]) -> list[Row]:
    """Enough of the first rows to hold the longest preamble and a few dies."""
    head: list[Row] = []
    wide = 0
    for row in rows:
        head.append([cell.strip() for cell in row])
        wide += extent(row) > _WIDE_ROW
        if len(head) == _MOST_HEAD_ROWS or wide == _ENOUGH_WIDE_ROWS:
            break
    return head


def extent(row: Row) -> int:
    """How many cells there are up to the last that is filled."""
    return next((index + 1 for index in reversed(range(len(row))) if row[index].strip()), 0)


def roles_in(row: Row, mapping: Mapping[str, str]) -> set[str]:
    words = (
        cell for cell in row if (len(cell) <= _LONGEST_ID_WORD and cell[:1] not in "-0123456789") or cell in mapping
    )
    return {role for word in words if (role := role_of(word, mapping)) in DIE_ROLES}


def find_header(head: Sequence[Row], mapping: Mapping[str, str]) -> int:
    """The first row that names the most id columns and is as wide as the rows of dies."""
    filled = [index for index, row in enumerate(head) if any(row)]
    if not filled:
        raise InputError("the file is empty.")
    widths = sorted(extent(head[index]) for index in filled[-5:])

    def merit(index: int) -> tuple[bool, bool, int, int]:
        found = roles_in(head[index], mapping)
        # A row with numbers is most likely a die, whose verdict may well be the word Pass.
        doubtful = len(found) < 3 and found != {"die_x", "die_y"} and any(map(_IS_NUMBER, head[index]))
        roles = 0 if doubtful else len(found)
        return roles >= 2, extent(head[index]) >= widths[len(widths) // 2], roles, -index

    # Wide rows are slow to look through, so the search stops at one that names both coordinates.
    wide = [index for index in filled if len(head[index]) > _WIDE_ROW]
    last = next((index for index in wide if roles_in(head[index], mapping) >= {"die_x", "die_y"}), filled[-1])
    return max((index for index in filled if index <= last), key=merit)


def find_layout(head: Sequence[Row], mapping: Mapping[str, str]) -> TableLayout:
    header = find_header(head, mapping)
    names = [tidy_name(unescape_formula(cell)) for cell in head[header][: extent(head[header])]]
    fractions = [name for name in names if _IS_NUMBER(name) and not name.isdigit()]
    if fractions and not roles_in(names, mapping) - {"passed"}:
        raise InputError(
            f"the first full row holds numbers such as {fractions[0]}; add a header that names the columns."
        )
    below, count = _rows_about_tests(head[header + 1 :], names, mapping)
    described = {label: row for row in head[:header] if extent(row) > 2 and (label := _label(row))} | below
    labelled = next((row for row in described.values() if _label(row)), None)
    facts = _facts(head[:header])
    return TableLayout(
        names,
        header + 1 + count,
        Names(*(next((text for key, text in facts if role_of(key, mapping) == role), "") for role in Names._fields)),
        specs=_specs(names, described),
        setup=_setup(facts),
        label_column=next(at for at, cell in enumerate(labelled) if cell) if labelled else None,
    )


def _rows_about_tests(rows: Sequence[Row], names: list[str], mapping: Mapping[str, str]) -> tuple[dict[str, Row], int]:
    """The unit and limit rows that follow the header, and how many rows they and any blank ones take."""
    short = ((at, name) for at, name in enumerate(names) if len(name) <= _LONGEST_ID_WORD or name in mapping)
    roles = {at: role for at, name in short if (role := role_of(name, mapping)) in _NAMING_ROLES}
    described: dict[str, Row] = {}
    for count, row in enumerate(rows):
        if not any(row):
            continue
        label = _label(row)
        cells = [(at, cell) for at, cell in enumerate(row) if cell not in BLANKS][1 if label else 0 :]
        # A lot may be called HIGH. Its rows go on to name a die, or come more than once.
        names_die = any(at in roles and (roles[at] != "die_x" or _IS_NUMBER(cell)) for at, cell in cells)
        repeats = label and any(_label(other) == label for other in rows[count + 1 : count + 2])
        if names_die or repeats or (not label and any(_IS_NUMBER(cell) for _, cell in cells)):
            return described, count
        described.setdefault(label or "unit", row)
    return described, len(rows)


def _label(row: Row) -> str | None:
    role = role_of(next((cell for cell in row if cell), ""), {})
    return role if role in _SPEC_ROLES else None


def _specs(names: list[str], described: Mapping[str, Row]) -> dict[str, Spec]:
    if not described.keys() & {"unit", "low", "high"}:
        return {}
    unit, low, high = ([*described.get(role, ()), *[""] * len(names)] for role in ("unit", "low", "high"))
    return {
        name: Spec("" if unit[at] in BLANKS else one_line(unit[at]), _limit(low[at]), _limit(high[at]))
        for at, name in enumerate(names)
    }


def _limit(text: str) -> float:
    limit = float(text.replace(",", ".")) if _IS_NUMBER(text) else math.nan
    return limit if math.isfinite(limit) else math.nan


def _facts(preamble: Sequence[Row]) -> list[tuple[str, str]]:
    """The `key, value` and `key: value` pairs above the header."""
    facts: list[tuple[str, str]] = []
    for row in preamble:
        cells = list(row[: extent(row)])
        while cells:
            key, *value = re.split(r"\s*[:=,;\t]\s*", cells.pop(0), maxsplit=1)
            if key:
                facts.append((key, one_line("".join(value) or (cells.pop(0) if cells else ""))))
    return facts


def _setup(facts: list[tuple[str, str]]) -> Setup:
    found: dict[str, Any] = {
        name: value for key, value in reversed(facts) for name, words in _SETUP_WORDS.items() if plain(key) in words
    }
    found["flat"] = _SIDES.get(found.get("flat", "").casefold())
    return Setup(**found)
