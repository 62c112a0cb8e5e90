"""CSV and its kin. A regular file goes straight through pyarrow; any other is tidied row by row first."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from waferscreen.readers.containers import Body, CutShortError
from waferscreen.readers.options import MIB, ReadOptions, check_limit
from waferscreen.readers.tables.cells import BLANKS, decimal_mark
from waferscreen.readers.tables.columns import DIE_ROLES, Columns, classify
from waferscreen.readers.tables.layout import TableLayout, find_header, find_layout, head_of, roles_in, sample_of
from waferscreen.readers.tables.lines import Row, cell, extent, first_cell, is_number
from waferscreen.readers.tables.preamble import read_setup, start_time, wafer_names
from waferscreen.readers.tables.sheet import Sheet
from waferscreen.readers.tables.tabular import read_sheet
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Wafer

_SEPARATORS = "\t;|,"  # the comma last, since it may be the decimal mark
_MOST_FOOTER_LINES = 20_000
_LONGEST_CELL = 64
_BYTES_PER_CELL, _BYTES_PER_LINE = 24, 40


@dataclass(frozen=True)
class _Text:
    data: bytes
    """UTF-8."""
    separator: str
    line_word: str

    def rows(self, strict: bool = False) -> Iterator[tuple[int, Row]]:
        """Each row with the number of its last line."""
        lines = io.TextIOWrapper(io.BytesIO(self.data), encoding="utf-8", newline="")
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=strict)
        try:
            for row in reader:
                yield reader.line_num, row
        except csv.Error as error:
            raise InputError(f"line {reader.line_num} cannot be read ({error}); look for an unclosed quote.") from error

    def head(self) -> list[Row]:
        return head_of(row for _, row in self.rows())

    def dies(self, layout: TableLayout) -> Iterator[tuple[int, Row]]:
        return ((line, row) for line, row in islice(self.rows(strict=True), layout.first_die, None) if extent(row))

    def lines_backwards(self) -> Iterator[tuple[int, Row]]:
        """Each line with its offset, as far as one that may be part of a cell of several lines."""
        mark, end = b"\n" if b"\n" in self.data else b"\r", len(self.data)
        while end > 0:
            start = self.data.rfind(mark, 0, end - 1) + 1
            line = self.data[start:end].decode().strip("\r\n")
            if line.count('"') % 2 or "\r" in line:
                return
            cells = next((row for _, row in replace(self, data=line.encode()).rows()), ())
            yield start, [text.strip() for text in cells]
            end = start


def read_delimited(data: bytes, options: ReadOptions, separator: str = "", line_word: str = "line") -> list[Wafer]:
    _check_first_lines(data, options)
    text, head = _separated(data, separator or _SEPARATORS, line_word, options)
    layout = find_layout(head, options.columns)
    columns = classify(layout.names, options.columns, layout.no_tests)
    text, footer = _without_footer(text, layout)
    sample = sample_of((text.head() if footer else head)[layout.first_die :])
    if not sample:
        raise InputError("the file was read as a table, and has no rows of dies below its header.")
    preamble = layout.both_ways(layout.preamble)
    table = _read_table(text, layout, columns, sample, options)
    sheet = Sheet(
        pa.schema(zip(layout.names, table.schema.types, strict=False)),
        table.num_rows,
        fetch=lambda positions: [table.column(position) for position in positions],
        place=lambda row: f"{line_word} {next(islice(text.dies(layout), row, None), (row, ()))[0]}",
        escaped=True,
        wafer=wafer_names(preamble, options.columns),
        specs=layout.specs,
        setup=read_setup(preamble),
        started=start_time(preamble + layout.both_ways(footer)),
    )
    return read_sheet(sheet, options, columns)


def estimate_delimited(body: Body, options: ReadOptions) -> int:
    """Allows for the file, a tidied copy, its columns and the matrix. Rows that stop short are filled to the widest."""
    size = lines = width = 0
    with body.path.open("rb") as stream:
        while block := stream.read(4 * MIB):
            if not size:
                _check_first_lines(block, options)
                width = 1 + max(max(map(line.count, _SEPARATORS.encode())) for line in block.splitlines()[:1000])
            size, lines = size + len(block), lines + max(block.count(b"\n"), block.count(b"\r"))
    check_limit(lines, max(options.limits.dies, options.limits.cells // 16), "lines")
    check_limit(lines * width, 2 * options.limits.cells, "cells")
    return 3 * size + (lines + 1) * (_BYTES_PER_CELL * width + _BYTES_PER_LINE)


def _check_first_lines(data: bytes, options: ReadOptions) -> None:
    """Refuse a line so long that merely splitting it would exhaust the memory."""
    most = options.limits.tests + len(DIE_ROLES)
    for line in data[: 4 * most].splitlines():
        if len(line) > most:
            check_limit(max(map(line.count, _SEPARATORS.encode())), most, "columns")
    longest = most * _LONGEST_CELL + 4 * MIB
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


def _without_footer(text: _Text, layout: TableLayout) -> tuple[_Text, list[Row]]:
    """Only the end of the file is looked at, so a note among the dies stays there and is refused."""
    count = layout.trailing_notes(row for _, row in islice(text.lines_backwards(), _MOST_FOOTER_LINES))
    if not (lines := list(islice(text.lines_backwards(), count))):
        return text, []
    at, word = first_cell(lines[-1][1])
    if count == 1 and not text.data.endswith((b"\n", b"\r")) and cell(layout.shape.example, at).startswith(word[:2]):
        return text, []  # It may be the start of a die's row.
    return replace(text, data=text.data[: lines[-1][0]]), [row for _, row in reversed(lines)]


def _read_table(
    text: _Text, layout: TableLayout, columns: Columns, sample: Sequence[Row], options: ReadOptions
) -> pa.Table:
    """Tests come as numbers where all rows hold what the first few do; otherwise as text, to be looked at closely."""
    named, width = len(layout.names), len(sample[0])
    types, decimal = _likely_types(sample, named, columns, options)
    if width >= named and f'{text.separator} "'.encode() not in text.data[:MIB]:
        lines_before = next(islice(text.rows(), layout.first_die - 1, None))[0]
        with suppress(pa.ArrowInvalid):
            table = _parse(text.data, text.separator, types + [pa.null()] * (width - named), lines_before, decimal)
            if _is_regular(table):
                return table
    tidy = _tidied(text, layout, columns, options)
    with suppress(pa.ArrowInvalid):
        return _parse(tidy, ",", types, decimal=decimal)
    try:
        return _parse(tidy, ",", [pa.string()] * named)
    except pa.ArrowInvalid as error:
        raise InputError(f"the table cannot be read ({str(error)[:200]}).") from error


def _likely_types(
    sample: Sequence[Row], width: int, columns: Columns, options: ReadOptions
) -> tuple[list[pa.DataType], str]:
    tests = {columns.roles["value"]} if columns.is_long else set(columns.others)
    words = {at for at, cell in enumerate(max(sample, key=extent)) if not (is_number(cell) or cell in BLANKS)}
    commas = [cell for row in sample for at, cell in enumerate(row) if "," in cell and at in tests]
    decimal = options.decimal or (commas and decimal_mark([pa.array(commas)])) or "."
    return [pa.float64() if at in tests and at not in words else pa.string() for at in range(width)], decimal


def _is_regular(table: pa.Table) -> bool:
    """Whether no row can be blank, and no cell spans lines, as one that an unclosed quote began would."""
    texts = [table.column(at) for at, kind in enumerate(table.schema.types) if kind == pa.string()]
    # The bytes of all cells together are searched far faster than each cell is.
    cells = (chunk.buffers()[2].to_pybytes() for column in texts for chunk in column.chunks)
    if any(b"\n" in together or b"\r" in together for together in cells):
        return False
    return any(column.null_count == 0 and column.type != pa.string() for column in table.itercolumns()) or any(
        pc.all(pc.match_substring_regex(column, r"\S")).as_py() for column in texts
    )


def _tidied(text: _Text, layout: TableLayout, columns: Columns, options: ReadOptions) -> memoryview:
    """The dies' rows alone, separated by commas, with short rows filled."""
    width, needed = len(layout.names), max(columns.roles.values(), default=0) + 1
    tidy = io.TextIOWrapper(buffer := io.BytesIO(), encoding="utf-8", newline="")
    writer = csv.writer(tidy)
    line, cells = 0, width
    for count, (line, row) in enumerate(text.dies(layout), 1):
        if not columns.is_long:
            options.limits.check_shape(count, len(columns.others))
        cells = len(row)
        if extent(row) > width or (cells < needed and not columns.is_long):
            cut = cells < needed and not text.data.endswith((b"\n", b"\r"))
            raise (CutShortError if cut else InputError)(
                f"{text.line_word} {line} has {cells} cells where the header has {width}, starting {row[0][:40]!r}; "
                "check that it is a die and is whole, and check its separators, quotes and decimal commas."
            )
        writer.writerow([*row[:width], *[""] * (width - cells)])
    if cells < width and not text.data.endswith((b"\n", b"\r")):
        raise CutShortError(f"the file is cut short in line {line}, after {cells} of {width} cells.")
    tidy.detach()
    return buffer.getbuffer()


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
