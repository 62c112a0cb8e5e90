"""However the files arrive, no die ships that was screened or that failed."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tests.service.floor import as_file, as_json, packaged
from tests.service.probing import as_csv, as_stdf, at, numbered, one_after_another, probed, with_dies
from tests.service.readers.table_files import parquet


@pytest.fixture(scope="module")
def another(fab):
    """Other silicon under the same names."""
    return numbered(replace(fab.lot("L7", wafers=2, seed=70).wafers[1], wf_key="01"))


def as_long_table(wafer):
    dies = {name: np.repeat(getattr(wafer, name), len(wafer.tests)) for name in ("die_x", "die_y", "site", "passed")}
    results = {"test_name": np.tile(wafer.tests, len(wafer)), "value": wafer.values.ravel()}
    names = {name: pa.repeat(getattr(wafer, name), wafer.values.size) for name in ("lot_key", "wf_key")}
    return parquet(names | dies | results)


@pytest.mark.parametrize("order", ["in order", "retest first", "one table", "one STDF file", "one long table"])
def test_a_screen_stands_after_a_clean_retest(deliver, wafer, good, order):
    first = at(with_dies(wafer, good[:1], probed(wafer, good[0], "outlier")), 0)
    retest = probed(wafer, good[0], hours=1)
    both = one_after_another(first, retest)
    files = {
        "in order": lambda: [as_csv(first), as_csv(retest)],
        "retest first": lambda: [as_csv(retest), as_csv(first)],
        "one table": lambda: [as_csv(both)],
        "one STDF file": lambda: [as_stdf(both)],
        "one long table": lambda: [as_long_table(both)],
    }

    outcome = deliver(*files[order]())

    die = outcome.of(wafer, good[0])
    assert (die["decision"], die["attempts"], die["screened_before"], die["ships"]) == ("pass", 2, True, False)
    assert die["reason"].startswith("its test 1 was screened")
    assert outcome.shipped == sum(one["decision"] == "pass" for one in outcome.dies) - 1


def test_a_gap_or_an_abort_does_not_hide_a_bad_result_of_an_earlier_test(deliver, wafer, good):
    bad = probed(wafer, good[:2], "outlier")
    bad.values[0, -1], bad.aborted[1] = np.nan, True
    outcome = deliver(as_csv(with_dies(wafer, good[:2], bad)), as_csv(probed(wafer, good[:2], seed=1)))
    assert [outcome.of(wafer, row)["screened_before"] for row in good[:2]] == [True, True]


def test_a_failing_retest_from_a_slow_clock_holds_the_wafer(deliver, wafer, good):
    outcome = deliver(as_csv(at(wafer, 0)), as_csv(probed(wafer, good[0], "fail", hours=-1)))
    assert "trust_clocks" in outcome.notice
    assert outcome.of(wafer, good[0])["in_doubt"] and "order of arrival" in outcome.of(wafer, good[0])["reason"]


def test_trusted_clocks_order_a_reprobe_that_arrives_first(deliver, wafer, good):
    first = at(with_dies(wafer, good[:1], probed(wafer, good[0], "fail")), 0)
    outcome = deliver(as_csv(probed(wafer, good[0], hours=1)), as_csv(first), trust_clocks=True)
    assert outcome.of(wafer, good[0])["ships"]


@pytest.mark.parametrize("zone", [None, "America/Chicago"])
def test_stdf_times_are_ordered_against_zoned_ones_only_in_a_known_zone(deliver, wafer, good, zone):
    first = at(with_dies(wafer, good[:1], probed(wafer, good[0], "fail")), 0)
    retests = one_after_another(probed(wafer, good[0], hours=1), probed(wafer, good[1], "fail", hours=1))

    outcome = deliver(as_csv(first), as_stdf(retests, offset_hours=-6), time_zone=zone)

    assert outcome.of(wafer, good[1])["decision"] == "fail"
    assert outcome.of(wafer, good[0])["ships"] if zone else "set time_zone" in outcome.notice


def rounded(wafer):
    return replace(wafer, values=np.char.mod("%.6g", wafer.values).astype(np.float32))


@pytest.mark.parametrize(
    "again",
    [
        as_json,
        as_stdf,
        lambda wafer: as_csv(at(rounded(wafer), 5)),
        lambda wafer: as_csv(wafer.with_tests(wafer.tests[3:])),
    ],
    ids=["JSON", "STDF", "rounded and stamped anew", "fewer tests"],
)
def test_the_first_file_sent_again_does_not_undo_a_failing_retest(deliver, wafer, good, again):
    outcome = deliver(as_file([wafer]), as_csv(probed(wafer, good[:3], "fail")), again(wafer))
    assert [outcome.of(wafer, row)["decision"] for row in good[:3]] == ["fail"] * 3
    assert sorted(die["attempts"] for die in outcome.dies) == [1] * (len(wafer) - 3) + [2] * 3
    assert outcome.shipped > 250


@pytest.mark.parametrize("names", [{"wf_key": "1"}, {"lot_key": "l7"}, {"lot_key": "L007", "wf_key": "001"}])
def test_a_retest_under_another_spelling_is_of_the_same_wafer(deliver, wafer, good, names):
    outcome = deliver(as_csv(wafer), as_csv(replace(probed(wafer, good[0], "fail"), **names)))
    assert outcome.of(wafer, good[0])["decision"] == "fail"
    assert list(outcome.maps) == ["L7_01.sinf"] and outcome.shipped


def test_the_same_wafer_under_another_program_is_held(deliver, wafer):
    second = probed(wafer, np.arange(len(wafer)))
    outcome = deliver(as_stdf(wafer, program="SIM_CP1"), as_stdf(second, program="SIM_CP2"))
    assert "SIM_CP1, SIM_CP2" in outcome.notice and "retest_programs" in outcome.notice
    assert all(outcome.of(wafer, row)["in_doubt"] for row in np.flatnonzero(~wafer.passed))


def test_a_program_that_the_recipe_names_may_reprobe(deliver, wafer, good):
    first = with_dies(wafer, good[:1], probed(wafer, good[0], "fail"))
    reprobe = as_stdf(probed(wafer, good[0], seed=1), program="SIM_REPROBE")
    assert deliver(as_stdf(first), reprobe, retest_programs=["sim_reprobe"]).of(wafer, good[0])["ships"]


def test_another_wafers_data_under_this_wafers_id_is_held(deliver, wafer, another):
    assert "does not resemble" in deliver(as_csv(wafer), as_csv(another)).notice


def test_a_true_retest_of_the_whole_wafer_is_not_held(deliver, wafer):
    outcome = deliver(as_csv(wafer), as_csv(probed(wafer, np.flatnonzero(wafer.passed))))
    assert outcome.shipped > 250


def test_two_sublots_each_have_their_own_wafer(deliver, wafer, another):
    row = int(np.argmax(wafer.passed & another.passed))
    reprobe = as_stdf(probed(another, row, "fail"), sublot="b", retest=b"Y")

    outcome = deliver(as_stdf(wafer, sublot="A"), as_stdf(another, sublot="B"), reprobe, as_csv(wafer))

    assert sorted(outcome.maps) == ["L7_01.sinf", "L7_01_b.sinf"] and outcome.shipped > 500
    fails = [sum(die["decision"] == "fail" for die in outcome.dies if die["sublot"] == name) for name in "AB"]
    assert fails == [(~wafer.passed).sum(), (~another.passed).sum() + 1]


@pytest.mark.parametrize("kind", ["other dies", "marked", "alike"])
def test_a_sublot_does_not_split_a_wafer_that_is_only_continued_or_retested(deliver, wafer, good, kind):
    rows = np.flatnonzero(wafer.passed)
    first, second = {
        "other dies": (wafer.take(np.arange(0, len(wafer), 2)), wafer.take(np.arange(1, len(wafer), 2))),
        "marked": (wafer, probed(wafer, good[0], "fail")),
        "alike": (wafer, probed(wafer, rows)),
    }[kind]
    outcome = deliver(
        as_stdf(first, sublot="A"), as_stdf(second, sublot="B", retest=b"1" if kind == "marked" else b"N")
    )
    assert list(outcome.maps) == ["L7_01.sinf"] and len(outcome.dies) == len(wafer)


def test_a_small_reprobe_under_another_sublot_is_held(deliver, wafer, good):
    outcome = deliver(as_stdf(wafer, sublot="A"), as_stdf(probed(wafer, good[0], "fail"), sublot="B"))
    assert "Sublots A, B" in outcome.notice


def test_a_reprobe_that_fits_two_sublots_holds_both(deliver, wafer, another, good):
    outcome = deliver(as_stdf(wafer, sublot="A"), as_stdf(another, sublot="B"), as_csv(probed(wafer, good[0], "fail")))
    assert ["fits several wafers" in text for text in outcome.maps.values()] == [True, True] and not outcome.shipped


@pytest.mark.parametrize("wcr", [{"flat": b"U"}, {"x": b"L"}, {"y": b"U"}])
def test_a_reprobe_that_lies_otherwise_is_held(deliver, wafer, good, wcr):
    assert "The map is drawn with" in deliver(as_csv(wafer), as_stdf(probed(wafer, good[0]), wcr=wcr)).notice


@pytest.mark.parametrize("unique", [None, True, False])
def test_a_part_that_is_tested_twice_ships_only_if_the_recipe_says_that_ids_repeat(deliver, wafer, good, unique):
    parts = packaged(wafer)
    outcome = deliver(as_csv(parts), as_csv(probed(parts, good[0], "fail")), as_file([parts]), unique_part_ids=unique)

    rows = [(die["decision"], die["ships"]) for die in outcome.dies if die["part_id"] == str(good[0])]

    assert rows == ([("fail", False)] if unique else [("pass", unique is False), ("fail", False)])
    assert len(outcome.dies) == len(parts) + (not unique)
    assert unique is not None or "unique_part_ids" in outcome.notice


def test_a_wafer_that_was_shifted_before_its_retest_stays_held(deliver, fab, wafer):
    shifted = numbered(fab.lot("L7", wafers=1, seed=70, shift_share=0.3, shift_sigmas=6).wafers[0])
    assert "shifted" in deliver(as_csv(shifted), as_csv(wafer)).notice
