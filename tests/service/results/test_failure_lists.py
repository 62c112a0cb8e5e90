import io
from dataclasses import replace

import numpy as np
import openpyxl
import pytest

from tests.service.floor import as_file, die_path

FAILURES = "/v1/products/demo/failures"


def numbered(wafer):
    """With the kinds of id that a spreadsheet spoils."""
    return replace(wafer, lot_key="840138.000", part_id=np.array([f"{row:05}" for row in range(len(wafer))], object))


def preview(floor, content):
    rows = floor.post(f"{FAILURES}/preview", content=content)["items"]
    return {row["place"].rpartition(" ")[2]: row["problem"] or row["die"]["die_row"] for row in rows}


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")])
def test_a_list_as_a_spreadsheet_saves_it_is_recorded_with_its_sources_and_comments(
    embedded, wafers, separator, encoding
):
    one, two, three = embedded.submit(numbered(wafers[0]))["dies"][7:10]
    rows = [
        ["Returns, März"],
        [],
        ["RMA", "Status", "Site", "Lot", "Wafer", "X", "Y", "Serial", "Part No", "Found by", "Comment"],
        ["R-1", "open", "Austin", "840138", "1", one["die_x"], one["die_y"], "7", "AB-12", "burn-in", "Leaks, für 5 V"],
        ["R-2", "closed", "Penang", "840138", "1.0", f"{two['die_x']}.0", two["die_y"]],
        ["R-3", "open", "Austin", "", "", "", "", "9", "AB-12"],
    ]
    content = "\r\n".join(separator.join(f'"{cell}"' for cell in row) for row in rows).encode(encoding)

    assert preview(embedded, content) == {"4": 7, "5": 8, "6": 9}
    assert embedded.get(FAILURES)["items"] == []
    assert embedded.post(FAILURES, 201, content=content, params={"comment": "Q1"})["recorded"] == 3
    told = [embedded.get(die_path(die))["failures"][0] for die in (one, three)]
    assert [(failure["source"], failure["comment"]) for failure in told] == [
        ("burn-in", "Leaks, für 5 V\nQ1"),
        ("customer return", "Q1"),
    ]


def test_each_row_that_fails_says_why_and_nothing_is_recorded(floor, wafers):
    die = floor.submit(numbered(wafers[0]), numbered(wafers[1]))["dies"][7]
    place = f"{die['die_x']},{die['die_y']}"
    problems = {
        ",,,,,R-1": "neither coordinates nor a part id",
        f"840138,1,{place},8,R-2": "is part 00007, not 8",
        f"840139,1,{place},,R-3": "no lot '840139'",
        f"840138,9,{place},,R-4": "no wafer '9', only 01, 02",
        f",1,{place},,R-5": "names no lot",
        "840138,1,1.5,2,,R-6": "whole numbers",
        "840138,,,,7,R-7": "More than one",
    }
    content = "\n".join(["lot,wafer,x,y,part_id,RMA", *problems, ",2,,,7,R-8"])

    *failed, matched = preview(floor, content).values()

    assert [words in problem for words, problem in zip(problems.values(), failed, strict=True)] == [True] * 7
    assert matched == 7
    assert "7 of 8 rows failed. failures, row 2: The row has" in floor.post(FAILURES, 422, content=content)["detail"]
    assert floor.get(FAILURES)["items"] == []


def test_a_workbooks_hidden_sheets_and_notes_are_left_out_and_data_files_still_serve(embedded, wafers):
    embedded.submit(numbered(wafers[0]))
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Kept by the quality lab"])
    for title, part_id in (("Returns", 3), ("Last year", 4)):
        sheet = book.create_sheet(title)
        sheet["B3"], sheet["B4"] = "Serial", part_id
    sheet.sheet_state = "hidden"
    book.save(stream)

    assert preview(embedded, stream.getvalue()) == {"4": 3}
    assert embedded.post(FAILURES, 201, content=as_file([numbered(wafers[0]).take(np.arange(2))]))["recorded"] == 2
    assert "header" in embedded.post(FAILURES, 422, content="RMA,Status\n1,open\n")["detail"]
    embedded.post(FAILURES, 413, content="part_id\n" + "1\n" * 10_001)


def test_a_second_comment_on_a_failure_is_kept_once_and_outlasts_its_withdrawal(floor, wafers):
    path = die_path(floor.submit(wafers[0])["dies"][0])
    for comment in ("Leaks", "Cracked too", "Cracked too", "Leaks", ""):
        floor.post(f"{path}/failures", 201, json={"comment": comment})

    [failure] = floor.get(FAILURES)["items"]

    assert (failure["comment"], [note["comment"] for note in failure["notes"]]) == ("Leaks", ["Cracked too"])
    assert (
        floor.post(f"{path}/failures/{failure['id']}/withdraw", json={"comment": "another die"})["failure"] == failure
    )
