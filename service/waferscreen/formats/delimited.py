"""CSV and its kin. A regular file goes straight through pyarrow; any other is tidied row by row first."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import charset_normalizer
import pyarrow as pa
import pyarrow.csv

from waferscreen.formats import long
from waferscreen.formats.cells import ANY_NUMBER, BLANKS, decimal_mark
from waferscreen.formats.columns import DIE_ROLES, Columns, classify
from waferscreen.formats.layout import Layout, Row, extent, find_header, find_layout, head_of, roles_in
from waferscreen.formats.options import MIB, ReadOptions, check_limit
from waferscreen.formats.sheet import Sheet
from waferscreen.formats.tabular import read_sheet
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Wafer

_SEPARATORS = "\t;|,"  # the comma last, since it may be the decimal mark
_SAMPLE_ROWS = 8
_BYTES_PER_CELL_AT_MOST = 64


@dataclass(frozen=True)
class _Text:
    data: bytes
    """UTF-8."""
    separator: str
    line_word: str

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each row with the number of its last line."""
        lines = io.TextIOWrapper(io.BytesIO(self.data), encoding="utf-8", newline="")
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        try:
            for row in reader:
                yield reader.line_num, row
        except csv.Error as error:
            raise InputError(f"line {reader.line_num} cannot be read ({error}); look for an unclosed quote.") from error

    def head(self) -> list[Row]:
        return head_of(row for _, row in self.rows())

    def dies(self, layout: Layout) -> Iterator[tuple[int, Row]]:
        return ((line, row) for line, row in islice(self.rows(), layout.first_die, None) if extent(row))


def as_utf8(data: bytes) -> bytes:
    if data.isascii():
        return data
    match = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best()
    if match is None:
        raise InputError("the text is not UTF-8, UTF-16 or Windows-1252; save it as UTF-8.")
    return str(match).removeprefix("\ufeff").encode()


def read_delimited(data: bytes, options: ReadOptions, separator: str = "", line_word: str = "line") -> list[Wafer]:
    _check_first_lines(data, options)
    text, head = _separated(data, separator or _SEPARATORS, line_word, options)
    layout = find_layout(head, options.columns)
    if layout.label_column is not None and layout.label_column < len(layout.names):
        label = layout.names[layout.label_column]
        if layout.label_column in classify(layout.names, options.columns).others:
            options = replace(options, columns={label: "ignore", **options.columns})
    columns = classify(layout.names, options.columns)
    sample = [row for row in head[layout.first_die :] if any(row)][:_SAMPLE_ROWS]
    if not sample:
        raise InputError("the table has no rows of dies below its header.")
    table = _read_regular(text, layout, columns, sample, options) or _read_tidied(text, layout, columns, options)
    sheet = Sheet(
        pa.schema(zip(layout.names, table.schema.types, strict=False)),
        table.num_rows,
        fetch=lambda positions: [table.column(position) for position in positions],
        place=lambda row: f"{line_word} {next(islice(text.dies(layout), row, None), (row, ()))[0]}",
        escaped=True,
        lot_key=layout.lot_key,
        wf_key=layout.wf_key,
        specs=layout.specs,
        setup=layout.setup,
    )
    return read_sheet(sheet, options)


def estimate_delimited(blocks: Iterator[bytes], options: ReadOptions) -> int:
    """Allows for the file, a tidied copy, its columns and the matrix. Rows that stop short are filled to the widest."""
    size = lines = width = 0
    for block in blocks:
        if not size:
            _check_first_lines(block, options)
            width = 1 + max(max(map(line.count, _SEPARATORS.encode())) for line in block.splitlines()[:1000])
        size, lines = size + len(block), lines + max(block.count(b"\n"), block.count(b"\r"))
    check_limit(lines, max(options.limits.dies, options.limits.cells // 16), "lines")
    check_limit(lines * width, 2 * options.limits.cells, "cells")
    return 3 * size + (lines + 1) * (20 * width + long.BYTES_PER_ROW)


def _check_first_lines(data: bytes, options: ReadOptions) -> None:
    """Refuse a line so long that merely splitting it would exhaust the memory."""
    most = options.limits.tests + len(DIE_ROLES)
    for line in data[: 4 * MIB].splitlines()[:1000]:
        if len(line) > most:
            check_limit(max(map(line.count, _SEPARATORS.encode())), most, "columns")
    longest = most * _BYTES_PER_CELL_AT_MOST + 4 * MIB
    for start in range(0, len(data) - longest, longest):
        if data.find(b"\n", start, start + longest) < 0 and data.find(b"\r", start, start + longest) < 0:
            check_limit(longest + 1, longest, "bytes in a line")


def _separated(data: bytes, separators: str, line_word: str, options: ReadOptions) -> tuple[_Text, list[Row]]:
    """Choose the separator that shows the most id columns, or else the first that splits the last rows."""
    start = data[:MIB]
    texts = [_Text(data, each, line_word) for each in separators if each.encode() in start or each == separators[-1]]

    def merit(candidate: tuple[_Text, list[Row]]) -> tuple[int, bool]:
        head = candidate[1]
        if not any(map(any, head)):
            return -1, False
        header = head[find_header(head, options.columns)]
        splits = all(len(row) > 1 for row in [header, *[row for row in head if any(row)][-2:]])
        return (len(roles_in(header, options.columns)) if len(header) > 1 else 0), splits

    candidates = [(text, text.head()) for text in texts]
    return max(candidates, key=merit) if len(candidates) > 1 else candidates[0]


def _read_regular(
    text: _Text, layout: Layout, columns: Columns, sample: Sequence[Row], options: ReadOptions
) -> pa.Table | None:
    """The table with its tests as numbers, if every row is as long as the first and holds what the first few do."""
    width, named = len(sample[0]), len(layout.names)
    if width < named or any(len(row) != width for row in sample) or f'{text.separator} "'.encode() in text.data[:MIB]:
        return None
    tests = [columns.roles["value"]] if columns.is_long else columns.others
    is_number = re.compile(ANY_NUMBER).match
    numeric = {at for at in tests if all(row[at] in BLANKS or is_number(row[at]) for row in sample[:2])}
    cells = [cell for row in sample for at in numeric if "," in (cell := row[at])]
    decimal = options.decimal or decimal_mark([pa.array(cells, pa.string())]) or "."
    types = [pa.float64() if at in numeric else pa.string() if at < named else pa.null() for at in range(width)]
    lines_before = next(islice(text.rows(), layout.first_die - 1, None))[0]
    try:
        table = _parse(text.data, text.separator, types, lines_before, decimal)
    except pa.ArrowInvalid:
        return None
    return None if _has_blank_row(table) else table


def _has_blank_row(table: pa.Table) -> bool:
    for column in table.itercolumns():
        if column.null_count == 0 and (
            column.type != pa.string() or "" not in map(str.strip, column.unique().to_pylist())
        ):
            return False
    return True


def _read_tidied(text: _Text, layout: Layout, columns: Columns, options: ReadOptions) -> pa.Table:
    """The table as text, without blank rows and with short rows filled."""
    width, needed = len(layout.names), max(columns.roles.values(), default=0) + 1
    tidy = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="")
    writer = csv.writer(tidy)
    line, cells = 0, width
    for line, row in text.dies(layout):
        cells = len(row)
        check_limit((line - layout.first_die) * len(columns.others), options.limits.cells, "results (dies times tests)")
        if extent(row) > width or (cells < needed and not columns.is_long):
            raise InputError(
                f"{text.line_word} {line} has {cells} cells where the header has {width}, starting {row[0][:40]!r}; "
                "check its separators, quotes and decimal commas, or remove it if it is not a die."
            )
        writer.writerow([*row[:width], *[""] * (width - cells)])
    if cells < width and not text.data.endswith((b"\n", b"\r")):
        raise InputError(f"the file is cut short in line {line}, after {cells} of {width} cells.")
    tidy.flush()
    try:
        return _parse(tidy.buffer.getbuffer(), ",", [pa.string()] * width)
    except pa.ArrowInvalid as error:
        raise InputError(f"the table cannot be read ({str(error)[:200]}).") from error


def _parse(
    data: bytes | memoryview, separator: str, types: Sequence[pa.DataType], skip: int = 0, decimal: str = "."
) -> pa.Table:
    names = [str(position) for position in range(len(types))]
    # Wide rows need large blocks, or the cost of each block's many small arrays outweighs the parsing.
    block_size = min(max(MIB, len(types) * 4096), 256 * MIB)
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=skip, block_size=block_size),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=isinstance(data, memoryview)),
        pyarrow.csv.ConvertOptions(
            column_types=dict(zip(names, types, strict=True)), null_values=BLANKS, decimal_point=decimal
        ),
    )
