"""Excel workbooks. Each worksheet of dies is read as the CSV file that it would be saved as."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from waferscreen.readers.containers import Body, errors_named, inflated
from waferscreen.readers.options import Limits, ReadOptions, check_limit
from waferscreen.readers.tables.delimited import read_delimited
from waferscreen.readers.tables.layout import find_header, head_of, roles_in
from waferscreen.readers.tables.lines import Row
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Wafer

_BYTES_PER_CELL = 100


def read_workbook(body: Body, options: ReadOptions) -> list[Wafer]:
    _spanned_cells(body.path, options.limits)
    wafers = []
    for sheet in _sheets_of_dies(_sheets(body.path), options):
        text = io.StringIO()
        csv.writer(text).writerows(_rows(sheet))
        with errors_named(f"sheet {sheet.name!r}"):
            wafers += read_delimited(text.getvalue().encode(), options, separator=",", line_word="row")
    return wafers


def visible_sheets(body: Body, options: ReadOptions) -> Iterator[tuple[str, Iterator[Row]]]:
    """The name and the rows of each sheet that is not hidden, from its row 1 on."""
    _spanned_cells(body.path, options.limits)
    return ((sheet.name, _rows(sheet)) for sheet in _sheets(body.path, only_visible=True))


def estimate_workbook(body: Body, options: ReadOptions) -> int:
    with zipfile.ZipFile(body.path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    return 2 * size + _BYTES_PER_CELL * _spanned_cells(body.path, options.limits)


def _spanned_cells(path: Path, limits: Limits) -> int:
    """A sheet is loaded as a full rectangle, so one cell in a far corner can ask for all the memory there is."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    cells = 0
    for member in members:
        rows, columns, tail = 0, 0, b""
        for block in inflated(path, "xlsx", member):
            block, tail = tail + block, block[-32:]
            letters = set(re.findall(rb"""\sr\s*=\s*["']([A-Za-z]{1,9})""", block))
            digits = set(re.findall(rb"""\sr\s*=\s*["'][A-Za-z]*(\d{1,12})""", block))
            rows, columns = max([rows, *map(int, digits)]), max([columns, *map(_column_number, letters)])
        cells += rows * columns
        check_limit(cells, limits.workbook_bytes // 32, "cells in a workbook, empty ones included")
    return cells


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters.upper())))


def _sheets(path: Path, only_visible: bool = False) -> list[CalamineSheet]:
    try:
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            shown = (one for one in book.sheets_metadata if not only_visible or one.visible == SheetVisibleEnum.Visible)
            names = [sheet.name for sheet in shown if sheet.typ == SheetTypeEnum.WorkSheet]
            return [sheet for name in names if (sheet := book.get_sheet_by_name(name, load_merged_cells=False)).height]
    except CalamineError as error:
        raise InputError(f"the workbook cannot be read ({error}).") from error


def _sheets_of_dies(sheets: list[CalamineSheet], options: ReadOptions) -> list[CalamineSheet]:
    """The only sheet, or else those that name dies, which leaves out notes and summaries."""
    if len(sheets) == 1:
        return sheets
    heads = [(sheet, head) for sheet in sheets if any(map(any, head := head_of(_rows(sheet))))]
    chosen = [
        sheet
        for sheet, head in heads
        if roles_in(head[find_header(head, options.columns)], options.columns) & {"die_x", "part_id"}
    ]
    if not chosen:
        raise InputError("no sheet has a column of coordinates or part ids; keep only the sheet of dies.")
    return chosen


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    return ([_cell_text(cell) for cell in row] for row in sheet.iter_rows())


def _cell_text(cell: object) -> str:
    """A workbook stores every number as a float, a wafer's number too."""
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
