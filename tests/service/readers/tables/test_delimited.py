from datetime import UTC, datetime

import pytest

from tests.service.readers.table_files import assert_same, by_position, rows
from waferscreen.readers.containers import CutShortError
from waferscreen.readers.dies import LARGEST_RESULT
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Setup, Spec

HEADER = "lot_key,wf_key,die_x,die_y,passed,iddq µA,vmin\n"
DIES = "Lé,01,1,-2,true,1.5e-6,0.75\nLé,01,2,-2,false,2.5e-6,\nLé,01,3,-2,true,3.5e-6,1234.5\n"
CLEAN = HEADER + DIES

SAVED_OTHERWISE = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,,,,\n"),
    "rows of separators": CLEAN + ",,,,,,\n",
    "title": "Probe results, week 3\n\n" + CLEAN,
    "totals": CLEAN + "Total,,6,-6,,7.5e-6,1235\nExported by probe 3\n",
    "group row": ",,,,,Power,Power\n" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on dies": HEADER + DIES.replace("\n", ",\n"),
    "short rows": CLEAN.replace(",\n", "\n"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "other words": "LotNo,Wafer,X_COORD,Y,Pass/Fail,iddq µA,vmin\n" + DIES.replace("true", "P").replace("false", "F"),
    "vague verdict": CLEAN.replace("passed", "Result").replace("true", "PASS").replace("false", "Fail"),
    "capitals": CLEAN.replace("lot_key,wf_key", "LOT KEY,Wf_Key").replace("true", "TRUE"),
    "words for gaps": CLEAN.replace(",\n", ",N/A\n"),
    "floats for integers": CLEAN.replace(",-2,", ",-2.0,"),
    "row numbers": "," + HEADER + "".join(f"{row},{line}\n" for row, line in enumerate(DIES.splitlines())),
    "column of words": HEADER.replace("\n", ",note\n") + DIES.replace("\n", ',"seen;\nok"\n'),
    "unlabelled units": HEADER + ",,,,,A,V\n" + DIES,
}


@pytest.mark.parametrize("content", SAVED_OTHERWISE.values(), ids=SAVED_OTHERWISE)
def test_table_saved_another_way_reads_the_same(wafers_in, content):
    assert_same(*wafers_in(content), *wafers_in(CLEAN))


def test_clean_table_keeps_ids_as_text(wafers_in):
    (wafer,) = wafers_in(CLEAN)
    assert (wafer.lot_key, wafer.wf_key, wafer.tests) == ("Lé", "01", ("iddq µA", "vmin"))
    assert rows(wafer) == [[1.5e-6, 0.75], [2.5e-6, None], [3.5e-6, 1234.5]]
    assert wafer.passed.tolist() == [True, False, True]


def test_tester_export_with_preamble_limits_and_rows_that_stop_at_the_first_fail(wafers_in):
    (wafer,) = wafers_in(
        "[Header]\nLot,A7\nWafer ID: 03\nDevice,CHIP,Test code,CP2\nNotch,Left\n\n"
        "Row,Site,X,Y,Bin,SW_BIN,iddq,vmin,\nUnit,,,,,,uA,V,\nUpper Limit,,,,,,9,2,\nLowLimit,,,,,,0,1,\n"
        ",0,1,1,1,1,4,1.5,\n,1,2,1,5,51,12\n"
    )
    assert (wafer.lot_key, wafer.wf_key) == ("A7", "03")
    assert wafer.setup == Setup(part_type="CHIP", insertion="CP2", flat="left")
    assert wafer.specs == {"iddq": Spec("uA", 0, 9), "vmin": Spec("V", 1, 2)}
    assert by_position(wafer) == {(1, 1): ({"iddq": 4, "vmin": 1.5}, True), (2, 1): ({"iddq": 12}, False)}
    assert (wafer.site.tolist(), wafer.soft_bin.tolist()) == ([0, 1], [1, 51])


@pytest.mark.parametrize("table", ["lot,wafer,a\nhigh,1,5\nlow,1,6\n", "lot,a\nhigh,5\nhigh,6\n"])
def test_lot_named_like_a_limit_row_keeps_its_dies(wafers_in, table):
    assert [row for wafer in wafers_in(table) for row in rows(wafer)] == [[5], [6]]


def test_die_whose_cells_are_also_column_names_is_not_taken_for_the_header(wafers_in):
    (wafer,) = wafers_in("lot_key,a,status\nLOT,1.5,PASS\nLOT,2.5,FAIL\n")
    assert (rows(wafer), wafer.passed.tolist()) == ([[1.5], [2.5]], [True, False])


def test_without_verdicts_good_bins_pass_and_without_bins_every_die_does(wafers_in):
    assert wafers_in("Bin,a\n1,0\n2,0\n3,0\n", good_bins=(1, 3))[0].passed.tolist() == [True, False, True]
    (bare,) = wafers_in("a,b\n1,2\n")
    assert (bare.passed.tolist(), bare.has_verdict.tolist()) == ([True], [False])


def test_column_mapping_covers_other_names(wafers_in):
    mapping = {"Disc": "wf_key", "C": "die_x", "R": "die_y", "X": "test", "Shift": "ignore"}
    (wafer,) = wafers_in("Disc,C,R,X,Shift\n01,4,5,0.5,2\n", columns=mapping)
    assert (wafer.wf_key, by_position(wafer)) == ("01", {(4, 5): ({"X": 0.5}, True)})


def test_tests_may_be_named_by_numbers_or_like_a_coordinate(wafers_in):
    assert wafers_in("Time,0,1\n2008-07-19 11:55:00,1.5,2\n")[0].tests == ("0", "1")
    assert wafers_in("die_x,die_y,x,y\n1,2,0.5,0.25\n")[0].tests == ("x", "y")


def test_results_beyond_float32_are_the_largest_there_is(wafers_in):
    assert wafers_in("a,b,c\ninf,-1e300,1e999\n")[0].values.tolist() == [
        [LARGEST_RESULT, -LARGEST_RESULT, LARGEST_RESULT]
    ]


def test_decimal_option_settles_an_unclear_comma(wafers_in):
    with pytest.raises(InputError, match=r"line 2, column 'a': '1,234' may have a decimal comma"):
        wafers_in("a;b\n1,234;5\n")
    assert rows(wafers_in("a;b\n1,234;5\n", decimal=",")[0]) == [[1.234, 5]]


@pytest.mark.parametrize(
    "written",
    ["2026-01-31T14:05:00", "2026-01-31 15:05+01:00", "31/01/2026 14:05", "1/31/2026 2:05 PM", "31 Jan 2026 14:05",
     "2026/01/31 14:05", "1769868300", "1769868300000", "46053.586805556"],
)  # fmt: skip
def test_times_are_read_in_their_usual_forms(wafers_in, written):
    (wafer,) = wafers_in(f"tested_at,a\n{written},1\n")
    assert wafer.tested_at[0] == datetime(2026, 1, 31, 14, 5, tzinfo=UTC).timestamp()


REFUSED = [
    (CLEAN.replace("2.5e-6", "open"), "line 3, column 'iddq µA': 'open' is not a plain number"),
    (CLEAN.replace("1.5e-6", "open"), "line 2, column 'iddq µA': 'open'"),
    ("Title\n\n" + CLEAN.replace("\nLé,01,3,", "\n\nLé,01,3.5,"), "line 7, column 'die_x': '3.5' is not a whole"),
    ("a,b\n1,1.5 mA\n2,2.5 mA\n", "'1.5 mA' is not a plain number"),
    ('a,b\n1.5,"1,23.5"\n1.5,2\n', "'1,23.5' is not a plain number"),
    ("a;b\n1,5;2.000\n", "'2.000' is not a plain number"),
    (HEADER + DIES.replace(".", ","), "line 2 has 9 cells where the header has 7"),
    (CLEAN + "Exported by probe 3\n" + DIES, "line 5 has 1 cells"),
    (CLEAN + "Total,,6,-6,,7.5e-6,1235\n" + DIES, "'Total' marks a summary"),
    (CLEAN + ",,4,-2,true,1,1\n", "line 5, column 'lot_key': an empty cell"),
    (HEADER + ",,,,,9,2\n" + DIES, "line 2, column 'lot_key': an empty cell"),
    ("x,y,a\n,,9\n1,1,2\n", "line 2, column 'x': an empty cell names no die"),
    (CLEAN.replace("2,-2", "2,"), "column 'die_y': an empty cell leaves half a position"),
    (CLEAN.replace("false", "maybe"), "'maybe' is not a clear verdict"),
    ("Pass/Fail,a\n1,5\n", "'1' is not a clear verdict"),
    ("tested_at,a\n01/02/2026,5\n", "'01/02/2026' is not a clear date"),
    ("tested_at,a\n31 Jan 2026 14:05 CST,5\n", "CST' is not a clear date"),
    ("x,y,x,a\n1,2,3,4\n", "2 columns are named 'x'"),
    ("X,X_COORD,Y,a\n1,2,3,4\n", "both 'X' and 'X_COORD' could be die_x"),
    ("X,a\n1,2\n", "the only coordinate"),
    ("a,,b\n1,2,3\n", "line 2 has a number in column 2, which has no name"),
    ('a,note\n1,fine\n2,"5 inch\n3,fine\n', "unclosed quote"),
    ("1\t-1.6\t0.5\n1\t0.2\t0.7\n", "add a header"),
    ("lot,wafer,note\nA,1,hello\n", "no column holds test results"),
    (HEADER, "no rows of dies"),
    ("\n \n", "empty"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_unclear_table_is_refused_with_cause_and_place(wafers_in, content, cause):
    with pytest.raises(InputError) as refusal:
        wafers_in(content)
    assert "file0: " in str(refusal.value) and cause in str(refusal.value)


@pytest.mark.parametrize("lost", [8, 24])
def test_table_cut_within_a_row_is_refused(wafers_in, lost):
    with pytest.raises(CutShortError, match="line 4"):
        wafers_in(CLEAN[:-lost])
