"""The same three dies, laid out as different testers would."""

import math
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.service.readers.table_files import rows
from waferscreen.readers.containers import CutShortError
from waferscreen.readers.options import ReadOptions
from waferscreen.readers.tables.delimited import read_delimited
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Spec

RESULTS = [[1.5, 20], [1.25, 95], [1.75, 30]]
SPECS = {"vref": Spec("V", 1, 2), "leak": Spec("nA", 0, 90)}
DIES = "1,4,7,1,1.5,20\n2,5,7,6,1.25,95\n3,6,7,1,1.75,30\n"
IDS = "Part ID,X,Y,Bin"
NAMES, UNITS, LOW, HIGH = "Test Name,,,,vref,leak\n", "Units,,,,V,nA\n", "Lo Limit,,,,1,0\n", "Hi Limit,,,,2,90\n"
PLAIN = f"{IDS},vref,leak\n{UNITS}{LOW}{HIGH}{DIES}"


def only(text, **options):
    (wafer,) = read_delimited(text.encode(), ReadOptions(**options))
    return wafer


def assert_read_right(wafer):
    assert (rows(wafer), wafer.specs, wafer.passed.tolist()) == (RESULTS, SPECS, [True, False, True])


LAYOUTS = {
    "all above the ids": f"{NAMES}Test #,,,,100,200\n{LOW}{HIGH}{UNITS}{IDS},,\n{DIES}",
    "all below the ids": f"{IDS}\n{UNITS}{NAMES}{HIGH}{LOW}{DIES}",
    "test numbers in the header": f"{NAMES}{UNITS}{LOW}{HIGH}{IDS},100,200\n{DIES}",
    "units in the header": f"{NAMES}{LOW}{HIGH}{IDS},V,nA\n{DIES}",
    "names and units without labels": f",,,,vref,leak\n,,,,V,nA\n{LOW}{HIGH}{IDS},,\n{DIES}",
    "labels beside the tests, and a preamble beside them": (
        f"Lot,K2,,Item,vref,leak\nOperator,A. N.,,USL,2,90\n,,,LSL,1,0\n,,,Limit Units,V,nA\n{IDS},,\n{DIES}"
    ),
    "statistics among the limits": (
        f"{NAMES}Min,,,,1.25,20\n{HIGH}Average,,,,1.5,48\n{LOW}Max,,,,1.75,95\n{UNITS}Cpk,,,,1.3,0.4\n{IDS}\n{DIES}"
    ),
    "unknown rows below the header": PLAIN.replace(LOW, f"Vforce,,,,5,3.3\n{LOW}Pattern,,,,p1,p2\n").replace(
        HIGH, f"{HIGH}Wait ms,,,,2,10\n\n"
    ),
    "bookkeeping before the tests": (
        "Name,,,,,vref,leak\nUnit,,,,,V,nA\nMin,,,,,1,0\nMax,,,,,2,90\nSN,X,Y,Bin,Elapsed,,\n"
        "1,4,7,1,0.3,1.5,20\n2,5,7,6,0.2,1.25,95\n3,6,7,1,0.3,1.75,30\n"
    ),
    "labels that fill the id columns": (
        "[Info]\nGood,2,67%\n[Data]\nDut_No,Serial_No,Dut_Pass,Seconds,Alarm,vref,leak,\n"
        "Unit,Unit,Unit,Unit,Unit,V,nA,\nMin,Min,Min,Min,Min,1,0,\nMax,Max,Max,Max,Max,2,90,\n"
        "1,11,TRUE,3.5,0,1.5,20,\n1,12,FALSE,3.1,0,1.25,95,\n1,13,TRUE,3.5,0,1.75,30,\n"
    ),
    "part names under the label column": (
        "Parameter,SBIN,DIE_X,DIE_Y,vref,leak\nTests#,,,,1,2\nPatterns,,,,,\nUnit,,,,V,nA\nHighL,,,,2,90\nLowL,,,,1,0\n"
        "PID-1,1,4,7,1.5,20\nPID-2,6,5,7,1.25,95\nPID-3,1,6,7,1.75,30\nTotal,8,15,21,,\n"
    ),
    "limits with signs": f"{IDS},vref,leak\n{UNITS}Limit,,,,>1.000,>=0\nLimit Max,,,,<2.000,≤ 90\n{DIES}",
    "limits in other units": f"{IDS},vref,leak\n{UNITS}LimitL,,,,1000mV,0A\nLimitU,,,,2 V,0.09uA\n{DIES}",
    "units in the limits": f"{IDS},vref,leak\nLimitL,,,,1000mV,0nA\nLimitU,,,,2V,90nA\nBias 1,,,,1mA,5V\n{DIES}",
    "tests before the ids": "vref,leak,Bin,SN\nV,nA,,Unit\n1,0,,Min\n2,90,,Max\n1.5,20,1,1\n1.25,95,6,2\n1.75,30,1,3\n",
    "a summary by site above": f"Site,Bin,Count\n1,1,2\n1,6,1\n\n{PLAIN}",
    "totals below": f"{PLAIN}Total,3\nPassed,2,66.7%\nMean,,,,1.5,48.3\n",
    "a table of bins below": f"{PLAIN}\nBin summary\nSite,Bin,Count\n1,1,2\n1,6,1\n",
    "a register dump below": f"{PLAIN}Trim:,12,40,48,96,11,14,10\n[END]",
}


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_layout_is_read_as_saved_by_the_tester_or_by_a_spreadsheet(text):
    width = max(line.count(",") for line in text.splitlines())
    padded = "".join(line + "," * (width - line.count(",")) + "\r\n" for line in text.splitlines())
    for saved in (text, padded, text.replace(",", "\t"), padded.replace(",", ";").replace(".", ",")):
        assert_read_right(only(saved))


OTHERS = ["Test No,,,,7,8\n", "Pin,,,,VDD,IO3\n", "Sigma,,,,0.2,33\n", "Bias 2,,,,250uA,24V\n", "Fails,,,,0,1\n", "\n"]


@settings(max_examples=200)
@given(st.permutations([NAMES, UNITS, LOW, HIGH, *OTHERS, f"{IDS},,\n"]), st.sampled_from(["", "End of data\n"]))
def test_labelled_rows_and_the_id_header_come_in_any_order(lines, footer):
    assert_read_right(only("Lot,K2\n" + "".join(lines) + DIES + footer))


def test_wide_table_may_have_many_labelled_rows():
    labelled = "".join(f"Statistic {letter},,{','.join(['1'] * 40)}\n" for letter in "abcdefghijklmnopqrstuvwxyz")
    names = [f"t{test}" for test in range(40)]
    assert only(f"Name,,{','.join(names)}\n{labelled}X,Y\n1,2,{','.join(['0.5'] * 40)}\n").tests == tuple(names)


@pytest.mark.parametrize(
    ("more", "tests"),
    [
        ("Pin,,A,B,B,C\nNumber,,,,,\n", ("os:A", "os:B", "os:B#2", "idd")),
        ("Test Number,,1,2,3,4\n", ("1:os", "2:os", "3:os", "idd")),
        ("", ("os", "os#2", "os#3", "idd")),
    ],
)
def test_names_that_repeat_are_told_apart(more, tests):
    wafer = only(f"Test,,os,os,os,idd\n{more}Max,,5,6,7,8\nX,Y\n1,2,1,2,3,4\n")
    assert (wafer.tests, [wafer.specs[test].high for test in tests]) == (tests, [5, 6, 7, 8])


def test_limits_with_units_meet_results_in_the_base_unit():
    wafer = only(
        "No.\tBin\tidss\trds\nLimitU\t\t800.0nA\t1,500mR\nLimitL\t\t0A\t\nBias 1\t\t240V\t1A\n1\t1\t1.4E-07\t0.9\n"
    )
    assert wafer.specs["idss"] == Spec("A", 0, 8e-7) and wafer.tests == ("idss", "rds")
    assert (wafer.specs["rds"].unit, wafer.specs["rds"].high) == ("R", 1.5)


@pytest.mark.parametrize(
    "lines",
    ["Date,2025/05/01\nTime,04:26:58\n", "Date: 2025-05-01 00:00:00\nTime: 4:26:58 AM\n",
     "Test Time,7.09\nStart Time,1 May 2025 04:26:58\n", "Lot,Date,Time\nK2,2025-05-01,04:26:58\n"],
)  # fmt: skip
def test_date_and_time_lines_give_the_test_time(lines):
    wafer = only(lines + PLAIN)
    assert set(wafer.tested_at) == {datetime(2025, 5, 1, 4, 26, 58, tzinfo=UTC).timestamp()} and wafer.local_time.all()


@pytest.mark.parametrize("lines", ["Date,05/01/2025\nTime,04:26:58\n", "Date,2025/05/01\n", "Time,04:26:58\n"])
def test_unclear_or_partial_time_stays_unknown(lines):
    assert math.isnan(only(lines + PLAIN).tested_at[0])


def test_line_of_keys_takes_its_values_from_the_next():
    wafer = only(f"Lot,Wafer,Device\nK2,W3,CHIP\n{PLAIN}")
    assert (wafer.lot_key, wafer.wf_key, wafer.setup.part_type) == ("K2", "W3", "CHIP")


@pytest.mark.parametrize("first", ["", "K2,", "TRIAL,"])
def test_file_cut_before_the_last_cell_of_a_die_is_refused(first):
    text = f"{first and 'Lot,'}{IDS},vref,leak\n" + "".join(first + line for line in DIES.splitlines(keepends=True))
    for size in range(text.rindex("\n", 0, -1) + 2, text.rindex(",") + 1):
        with pytest.raises(CutShortError):
            only(text[:size])


@pytest.mark.parametrize(
    ("text", "dies"),
    [
        (f"{PLAIN}GOLDEN,7,7,1,1.5,20\n", 4),
        (f"{PLAIN}R2,7,7,6\n", 4),
        ("Serial,a\nFF,1\n10,2\nAB,3\n", 3),
        ("Lot,Site,Bin,a\nK2,1,1,5\nTRIAL,,1,6\n", 2),
        ("Test,X,Y,Value\nMax,1,2,5\nMax,1,3,6\nCount,1,4,7\n", 3),
    ],
)
def test_die_that_starts_with_a_word_is_not_taken_for_a_note(text, dies):
    assert sum(map(len, read_delimited(text.encode(), ReadOptions()))) == dies


@pytest.mark.parametrize("note", ["Wafer,2\n", f"{IDS},vref,leak\n", "Total,,,,3,9\n"])
def test_note_among_the_dies_is_refused(note):
    with pytest.raises(InputError, match="line 8"):
        only(PLAIN + note + DIES)


@pytest.mark.parametrize(
    ("names", "good", "bad"),
    [
        ("WaferNumber,MAP_COL,MAP_ROW,G/N", "GO", "NG"),
        ("Slice,Col,Row,Judge", "OK", "NG"),
        ("WFR_NO,ProberX,ProberY,Go/NoGo", "Go", "No-Go"),
        ("Wafer #,X Addr,Y Addr,Fail", "0", "1"),
        ("wafer_idx,Die Loc X,Die Loc Y,IsFailed", "FALSE", "TRUE"),
    ],
)
def test_coordinates_wafer_and_verdict_are_known_by_many_names(names, good, bad):
    wafer = only(f"{names},vth\n3,1,2,{good},0.7\n3,2,2,{bad},0.9\n")
    assert (wafer.wf_key, wafer.die_x.tolist(), wafer.die_y.tolist()) == ("3", [1, 2], [2, 2])
    assert (wafer.tests, wafer.passed.tolist()) == (("vth",), [True, False])


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        ("Stage_X,Stage_Y,a\n1,2,0.5\n", "Stage_X", "looks like a coordinate"),
        ("X,Y,SourceWafer,a\n1,2,3,0.5\n", "SourceWafer", "looks like the wafer"),
        ("X,Y,Result,a\n1,2,1,0.5\n1,3,0,0.5\n", "Result", "looks like the verdict"),
        ("X,Y,Grade,a\n1,2,PASS,0.5\n1,3,FAIL,0.5\n", "Grade", "'FAIL' looks like the verdict"),
        ("X,Y,G/N,a\n1,2,1,0.5\n", "G/N", "not a clear verdict"),
        ("X,Y,Map_X,a\n1,2,3,0.5\n", "Map_X", "could be die_x"),
    ],
)
def test_column_that_only_looks_like_an_id_is_refused_until_it_is_mapped(text, name, cause):
    with pytest.raises(InputError, match=cause):
        only(text)
    assert only(text, columns={name: "ignore"}).tests[-1] == "a"


def test_measurements_with_the_names_of_ids_stay_tests():
    assert only("Bin,gain_x,gain_y,wafer_bow,a\n1,0.5,0.25,1.5,2\n").tests == ("gain_x", "gain_y", "wafer_bow", "a")


def test_serial_number_is_the_part_id_and_its_rivals_are_no_tests():
    wafer = only("Part_No,Dut_No,Serial_No,a\n7,1,11,0.5\n7,2,12,0.25\n")
    assert (wafer.part_id.tolist(), wafer.tests) == (["11", "12"], ("a",))


@pytest.mark.parametrize(
    "text",
    ['a,b\n"1,234.5",0.5\n"2,000",#DIV/0!\n', "a;b\n1.234,5;0,5\n2.000;#VALUE!\n", "a;b\n1\u202f234,5;0,5\n2 000;\n"],
)
def test_grouped_digits_are_read_and_a_spreadsheets_error_is_a_gap(text):
    assert rows(only(text)) == [[1234.5, 0.5], [2000, None]]
