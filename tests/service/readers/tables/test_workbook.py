import io
from datetime import UTC, datetime

import openpyxl
import pytest

from tests.service.readers.table_files import by_position
from waferscreen_model.errors import InputError, LimitError

HEADER = ["Lot", "Wafer", "X", "Y", "iddq"]


def workbook(far_cell=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if far_cell:
        sheet[far_cell] = 1
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def test_every_sheet_of_dies_is_read_and_no_other(wafers_in):
    first, second = wafers_in(
        workbook(
            Summary=[["Lot", "Wafer", "Yield"], ["A", 1, 0.9]],
            One=[["Probe results"], [], HEADER, ["A", "01", 1, -2, 1.5e-6]],
            Empty=[],
            Two=[HEADER, ["A", 2, 1, -2, "2.5"]],
        )
    )
    assert (first.wf_key, by_position(first)) == ("01", {(1, -2): ({"iddq": 1.5e-6}, True)})
    assert (second.wf_key, by_position(second)) == ("2", {(1, -2): ({"iddq": 2.5}, True)})


def test_dates_and_verdicts_are_read_from_their_own_cell_types(wafers_in):
    noon = datetime(2026, 1, 31, 12, tzinfo=UTC)
    (wafer,) = wafers_in(workbook(S=[["tested_at", "passed", "a"], [noon.replace(tzinfo=None), False, 1]]))
    assert (wafer.tested_at.tolist(), wafer.passed.tolist()) == ([noon.timestamp()], [False])


def test_refusal_names_sheet_row_and_column(wafers_in):
    with pytest.raises(InputError, match="sheet 'S': row 5, column 'iddq': 'open'"):
        wafers_in(workbook(S=[[], [], HEADER, ["A", 1, 1, 1, 2], ["A", 1, 2, 1, "open"]]))


def test_one_cell_in_the_far_corner_is_refused_before_the_sheet_is_loaded(wafers_in):
    with pytest.raises(LimitError, match="cells in a workbook"):
        wafers_in(workbook(far_cell="XFD1048576", S=[HEADER]))
