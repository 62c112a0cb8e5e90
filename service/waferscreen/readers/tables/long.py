"""A table with one row for each die and test, as databases export it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from waferscreen.attempts.identity import joint_codes
from waferscreen.readers.options import DecimalMark, ReadOptions, check_density, check_limit
from waferscreen.readers.tables.cells import Column
from waferscreen.readers.tables.columns import DIE_ROLES, MAPPING_HINT, Columns
from waferscreen.readers.tables.sheet import Rows, Sheet, read_rows
from waferscreen.readers.tables.wide import settle_decimal, with_tests
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Doubles, Indices, Spec, Wafer

BYTES_PER_ROW = 150
"""The memory that a row takes while the table is turned."""
_MOST_ATTEMPTS = 100


def read_long(sheet: Sheet, layout: Columns, options: ReadOptions) -> list[Wafer]:
    check_limit(sheet.rows, options.limits.cells // 16, "rows in a long table")
    rows = read_rows(sheet, layout, options)
    positions = {role: position for role, position in layout.roles.items() if role not in DIE_ROLES}
    fetched = sheet.columns(list(positions.values()))
    columns = {role: fetched[position] for role, position in positions.items()}
    decimal = settle_decimal([fetched[at] for at in sheet.text_columns([positions["value"]])], options)
    values = _numbers(columns["value"], decimal)
    test_of_row, first_rows, tests = _tests(columns)
    die_of_row = _die_of_row(rows, sheet, layout)
    counted, attempt_of_row = _attempts(die_of_row, test_of_row, rows.dies.tested_at)
    attempt_count = int(attempt_of_row[-1]) + 1
    options.limits.check_shape(attempt_count, len(tests))
    check_density(attempt_count * len(tests), sheet.rows)

    dies = _one_row_each(rows, die_of_row, counted, attempt_of_row)
    by_test = np.full((len(tests), attempt_count), np.nan, dtype=np.float32)
    with np.errstate(over="ignore"):
        by_test[test_of_row[counted], attempt_of_row] = values[counted]
    specs = dict(zip(tests, _specs(columns, test_of_row, first_rows, decimal), strict=False))
    wafers = with_tests(dies.groups(options), tests, lambda block: by_test[block.start : block.stop])
    return [replace(wafer, specs=specs) for wafer in wafers]


def _numbers(column: Column, decimal: DecimalMark) -> Doubles:
    return np.asarray(column.numbers(decimal, required=True))


def _tests(columns: Mapping[str, Column]) -> tuple[Indices, Indices, tuple[str, ...]]:
    """Each row's test, each test's first row, and the tests' names."""
    naming = [columns[role] for role in ("test_number", "test_name") if role in columns]
    parts = [column.coded() for column in naming]
    codes, first_rows = joint_codes(*(codes for _, codes in parts))
    tests = tuple(map(":".join, zip(*(names[codes[first_rows]] for names, codes in parts), strict=True)))
    for test, row in zip(tests, first_rows.tolist(), strict=True):
        if not test.strip(":"):
            naming[-1].refuse(row, "names no test")
    return codes, first_rows, tests


def _die_of_row(rows: Rows, sheet: Sheet, layout: Columns) -> Indices:
    dies, unlocated = rows.dies, np.flatnonzero(~rows.dies.located)
    if len(unnamed := unlocated[dies.part_id[unlocated] == ""]):
        place = sheet.place(int(unnamed[0]))
        raise InputError(f"{place} has no coordinates or part id, which a long table needs; {MAPPING_HINT}.")
    part_ids = sheet.columns([layout.roles["part_id"]] if "part_id" in layout.roles else []).values()
    return joint_codes(rows.wafers, dies.die_x, dies.die_y, *(column.coded()[1] for column in part_ids))[0]


def _attempts(die_of_row: Indices, test_of_row: Indices, tested_at: Doubles) -> tuple[Indices, Indices]:
    """All the rows, by die and then by attempt, and the number of each one's attempt."""
    rounds = [_last_attempts(die_of_row, test_of_row, tested_at)]
    left = np.delete(np.arange(len(die_of_row)), rounds[0])
    while len(left):
        check_limit(len(rounds) + 1, _MOST_ATTEMPTS, "results of one test on one die")
        dies = np.unique(die_of_row[left], return_inverse=True)[1]
        last = _last_attempts(dies, test_of_row[left], tested_at[left])
        rounds.insert(0, left[last])
        left = np.delete(left, last)
    rows, round_of_row = (
        np.concatenate(rounds),
        np.repeat(np.arange(len(rounds), dtype=np.int8), list(map(len, rounds))),
    )
    order = np.argsort(die_of_row[rows], kind="stable")
    return rows[order], joint_codes(die_of_row[rows[order]], round_of_row[order])[0]


def _last_attempts(die_of_row: Indices, test_of_row: Indices, tested_at: Doubles) -> Indices:
    """The rows of each die's last test, by die and then in order of testing.

    Each row may have a time of its own, so only a test that comes twice shows a retest. The last attempt begins when
    the earliest such test was repeated or, where the times do not tell, at the last row of the die's first test.
    """
    pairs = die_of_row.astype(np.intp) * (int(test_of_row.max()) + 1) + test_of_row
    times = np.nan_to_num(tested_at)
    order = np.lexsort((times, die_of_row))
    dies, times, pairs = die_of_row[order], times[order], pairs[order]
    places = np.arange(len(order), dtype=np.int32)
    last_of_pair = np.zeros(pairs.max() + 1, dtype=np.int32)
    np.maximum.at(last_of_pair, pairs, places)
    is_last = last_of_pair[pairs] == places
    first_of_die = np.flatnonzero(np.diff(dies, prepend=-1))
    repeated_at = np.full(len(first_of_die), np.inf)
    np.minimum.at(repeated_at, dies[~is_last], times[last_of_pair[pairs[~is_last]]])
    timed = np.isfinite(repeated_at) & (repeated_at > times[first_of_die])
    by_position = places >= last_of_pair[pairs[first_of_die]][dies]
    return np.asarray(order[is_last & np.where(timed[dies], times >= repeated_at[dies], by_position)])


def _one_row_each(rows: Rows, die_of_row: Indices, counted: Indices, attempt_of_row: Indices) -> Rows:
    """An attempt has the ids of its last row, and passes only if all its rows do."""
    firsts = np.flatnonzero(np.diff(attempt_of_row, prepend=-1))
    last = rows.take(counted[np.append(firsts[1:], len(counted)) - 1])
    verdicts: dict[str, NDArray[Any]] = {
        name: join.reduceat(getattr(rows.dies, name)[counted], firsts)
        for name, join in (("passed", np.logical_and), ("has_verdict", np.logical_or), ("aborted", np.logical_or))
    }
    verdicts["retests_back"] = (np.diff(die_of_row[counted[firsts]], prepend=-1) == 0).astype(np.int32)
    return replace(last, dies=replace(last.dies, **verdicts))  # type: ignore[arg-type]


def _specs(columns: Mapping[str, Column], tests: Indices, first_rows: Indices, decimal: DecimalMark) -> list[Spec]:
    if not columns.keys() & {"unit", "low", "high"}:
        return []
    units = columns["unit"].texts() if "unit" in columns else np.full(len(tests), "", dtype=object)
    expected = units[first_rows][tests]
    if (differs := (units != expected) & (units != "") & (expected != "")).any():
        columns["unit"].refuse(int(np.argmax(differs)), "is not the unit of this test's first row; use one unit")
    low, high = (
        _fixed(_numbers(columns[role], decimal), tests) if role in columns else np.full(len(first_rows), np.nan)
        for role in ("low", "high")
    )
    return [Spec(*spec) for spec in zip(units[first_rows], low.tolist(), high.tolist(), strict=True)]


def _fixed(limits: Doubles, tests: Indices) -> Doubles:
    """Each test's limit; NaN where it differs from die to die."""
    least, most = np.full((2, tests.max() + 1), np.nan)
    np.fmin.at(least, tests, limits)
    np.fmax.at(most, tests, limits)
    return np.where(least == most, least, np.nan)
