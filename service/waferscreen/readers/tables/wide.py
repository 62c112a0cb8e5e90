"""A table with one row for each die and one column for each test."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from waferscreen.readers.dies import LARGEST_RESULT, Group
from waferscreen.readers.options import DecimalMark, ReadOptions
from waferscreen.readers.tables.cells import Column, decimal_mark, is_numeric, stored_type
from waferscreen.readers.tables.columns import MAPPING_HINT, Columns
from waferscreen.readers.tables.sheet import Sheet, read_rows
from waferscreen_model.compiled import kernel
from waferscreen_model.errors import InputError
from waferscreen_model.parallel import in_parallel
from waferscreen_model.wafer import Doubles, Floats, Indices, Wafer

_CELLS_PER_FETCH = 4_000_000


def read_wide(sheet: Sheet, layout: Columns, options: ReadOptions) -> list[Wafer]:
    options.limits.check_shape(sheet.rows, len(layout.others))
    return with_results(read_rows(sheet, layout, options).groups(options), sheet, layout, options)


def with_results(groups: Sequence[Group], sheet: Sheet, layout: Columns, options: ReadOptions) -> list[Wafer]:
    names, types = sheet.schema.names, sheet.schema.types
    parsed = _numbers_in_text(sheet, layout, options)
    positions = [at for at in layout.others if at in parsed or is_numeric(stored_type(types[at]))]
    for unnamed in [at for at in positions if not names[at]]:
        _check_unnamed(sheet, unnamed, parsed)
        positions.remove(unnamed)
    if not positions and options.needs_tests:
        raise InputError(f"no column holds test results as numbers; check the separator, or {MAPPING_HINT}.")

    def fetch(tests: range) -> Iterable[NDArray[Any]]:
        wanted = [positions[test] for test in tests]
        stored = [at for at in wanted if at not in parsed]
        cells = dict(zip(stored, sheet.fetch(stored) if stored else [], strict=True))
        return (parsed[at] if at in parsed else _as_floats(cells[at]) for at in wanted)

    tests = tuple(names[at] for at in positions)
    specs = {test: sheet.specs[test] for test in tests if test in sheet.specs}
    return [replace(wafer, specs=specs) for wafer in with_tests(groups, tests, fetch)]


def with_tests(
    groups: Sequence[Group], tests: tuple[str, ...], fetch: Callable[[range], Iterable[NDArray[Any]]]
) -> list[Wafer]:
    """Give each wafer its own column-major matrix, from columns that span the whole table."""
    rows = np.concatenate([each.rows for each in groups])
    starts = np.cumsum([0] + [len(each.rows) for each in groups])
    cells = np.empty(len(rows) * len(tests), dtype=np.float32)

    def fill(block: range) -> None:
        for test, values in zip(block, fetch(block), strict=True):
            if len(values) <= last_row:
                raise InputError(f"column {tests[test]!r} is shorter than the table; the file is damaged.")
            values = np.ascontiguousarray(values).view()
            values.flags.writeable = False  # one compiled variant for each type of float
            _copy_to_wafers(values, rows, starts, test, len(tests), cells)

    last_row = int(rows.max())
    step = max(1, _CELLS_PER_FETCH // (last_row + 1))
    list(in_parallel(fill, [range(len(tests))[first : first + step] for first in range(0, len(tests), step)]))
    return [
        replace(each.wafer, tests=tests, values=block.reshape(len(tests), len(each.rows)).T)
        for each, block in zip(groups, np.split(cells, starts[1:-1] * len(tests)), strict=True)
    ]


def settle_decimal(columns: Sequence[Column], options: ReadOptions) -> DecimalMark:
    mark = options.decimal or decimal_mark(column.distinct[0] for column in columns)
    if mark is None:
        column = next(column for column in columns if decimal_mark([column.distinct[0]]) is None)
        texts, codes = column.distinct
        row = int(np.argmax(np.array(["," in text for text in texts.to_pylist()])[codes]))
        column.refuse(row, "may have a decimal comma or a thousands comma; pass --decimal , or remove the commas")
    return mark


@kernel
def _copy_to_wafers(values: NDArray[Any], rows: Indices, starts: Indices, test: int, tests: int, cells: Floats) -> None:
    for wafer in range(len(starts) - 1):
        own = rows[starts[wafer] : starts[wafer + 1]]
        first = starts[wafer] * tests + test * len(own)
        column = cells[first : first + len(own)]
        for die in range(len(own)):
            value = np.float32(values[np.uint64(own[die])])
            column[die] = np.copysign(LARGEST_RESULT, value) if np.isinf(value) else value


def _as_floats(cells: pa.ChunkedArray) -> NDArray[Any]:
    if cells.type not in (pa.float32(), pa.float64()):
        cells = cells.cast(stored_type(cells.type)).cast(pa.float64(), safe=False)
    return np.asarray(cells.to_numpy())


def _numbers_in_text(sheet: Sheet, layout: Columns, options: ReadOptions) -> dict[int, Doubles]:
    columns = sheet.columns(sheet.text_columns(layout.others))
    mark = settle_decimal(list(columns.values()), options)
    parsed = {at: column.numbers(mark, options.columns.get(column.name) == "test") for at, column in columns.items()}
    return {at: values for at, values in parsed.items() if values is not None}


def _check_unnamed(sheet: Sheet, position: int, parsed: dict[int, Doubles]) -> None:
    """A column with no name is not a test: it must be empty, or come first, as row numbers do."""
    values = parsed[position] if position in parsed else _as_floats(sheet.fetch([position])[0])
    if position > 0 and not np.isnan(values).all():
        place = sheet.place(int(np.argmin(np.isnan(values))))
        raise InputError(f"{place} has a number in column {position + 1}, which has no name in the header.")
