from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.service.readers.stdf_files import Stdf
from tests.service.readers.table_files import assert_same, by_position, rows
from waferscreen.attempts.history import History
from waferscreen.attempts.log import AttemptLog, joined
from waferscreen_model.errors import InputError
from waferscreen_model.names import same_name
from waferscreen_model.wafer import Setup, Spec, Wafer


def history(pieces, **options):
    return History.of(joined([AttemptLog.of(one) for one in pieces]), **options)


def merge(pieces):
    return history(pieces).latest


def piece(xs, values, tests=("a",), **columns):
    return Wafer.of(np.reshape(values, (len(xs), -1)), tests, lot_key="L", wf_key="1", die_x=xs, die_y=0, **columns)


def test_reprobe_in_a_second_file_joins_the_wafer(wafers_in):
    first = Stdf(started=100).wir().die(0, 0, [1, 2]).die(1, 0, [9], flags=8).closed()
    reprobe = Stdf(started=200).wir().die(1, 0, [3, 4]).closed()
    for files in permutations([first, reprobe]):
        (wafer,) = wafers_in(*files)
        assert by_position(wafer) == {(0, 0): ({"1:t1": 1, "2:t2": 2}, True), (1, 0): ({"1:t1": 3, "2:t2": 4}, True)}


def test_dies_keep_their_rows_and_a_retest_brings_all_its_own_results():
    pieces = [piece([5, 6], [1, 2]), piece([7, 5], [3, 4], tests=("b",))]
    merged = merge(pieces)
    assert (merged.die_x.tolist(), rows(merged)) == ([5, 6, 7], [[None, 4], [2, None], [None, 3]])


@pytest.mark.parametrize(
    ("first", "second", "winner"), [(2, 1, 1), (1, 2, 2), (1, 1, 2), (np.nan, 1, 2), (1, np.nan, 2)]
)
def test_time_decides_where_both_are_known_and_arrival_otherwise(first, second, winner):
    assert rows(merge([piece([0], [1], tested_at=first), piece([0], [2], tested_at=second)])) == [[winner]]


@pytest.mark.parametrize(
    ("table", "dies"),
    [
        ("lot,wafer,x,y,a\nL,1,1,1,5\n", [1]),
        ("wafer,x,y,a\n1,1,1,5\n", [1, 1]),
        ("lot,x,y,a\nL,1,1,5\nL,1,1,6\n", [2, 2]),
        ("a\n5\n", [1, 1]),
        ("lot,part_id,a\nL,1,5\n", [2]),
    ],
)
def test_only_full_ids_merge_across_files(wafers_in, table, dies):
    assert [len(wafer) for wafer in wafers_in(table, table)] == dies


def test_unique_part_ids_merge_but_blank_ones_never_do(wafers_in):
    (wafer,) = wafers_in("lot,part_id,a\nL,7,1\nL,,2\n", "lot,part_id,a\nL,7,3\nL,,4\n", unique_part_ids=True)
    assert rows(wafer) == [[3], [2], [4]]


@pytest.mark.parametrize("other", [{"insertion": "CP2"}, {"temperature": "125C"}, {"part_type": "OTHER"}])
def test_another_insertion_is_refused(wafers_in, other):
    with pytest.raises(InputError, match=r"file1: .* was expected"):
        wafers_in(Stdf().wir().die(0, 0, [1]).closed(), Stdf(**other).wir().die(0, 0, [1]).closed())


def test_setup_is_kept_where_a_later_piece_does_not_say():
    first = replace(piece([0], [1]), setup=Setup(insertion="CP1", temperature="25", flat="up"))
    second = replace(piece([1], [1]), setup=Setup(temperature="26.5 C", revision="B"))
    assert merge([first, second]).setup == Setup(insertion="CP1", temperature="26.5 C", flat="up", revision="B")


def test_pieces_in_different_units_are_refused():
    with pytest.raises(InputError, match="a in A in one piece and in mA in another"):
        merge([piece([0], [1], specs={"a": Spec(unit)}) for unit in ("A", "mA")])


@given(
    st.lists(st.dictionaries(st.integers(0, 4), st.sampled_from([np.nan, 1, 2, 3]), min_size=1), min_size=3, max_size=3)
)
def test_joining_as_pieces_arrive_equals_joining_them_at_once(times_by_x):
    a, b, c = (
        piece(list(dies), [index] * len(dies), tested_at=list(dies.values())) for index, dies in enumerate(times_by_x)
    )
    assert_same(merge([joined([AttemptLog.of(a), AttemptLog.of(b)]).rows, c]), merge([a, b, c]))


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("01", "1", True),
        ("w007", "W7", True),
        ("00", "0", True),
        ("10", "1", False),
        ("101", "11", False),
        ("0", "", False),
    ],
)
def test_names_differ_by_more_than_case_and_leading_zeros(one, other, same):
    assert same_name(one, other) == same


def attempt(passed, *values, **columns):
    padded = [*values, *[np.nan] * (4 - len(values))]
    return piece([0], padded, tests=tuple("abcd"), **({} if passed is None else {"passed": passed}), **columns)


@pytest.mark.parametrize(
    ("first", "again", "passes"),
    [
        (attempt(False, 1, 2, 3), attempt(False, 1, 2, 3), True),
        (attempt(False, 1, 2, 3), attempt(None, 1, 2, 3), True),
        (attempt(False, 1, 2, 3, tested_at=1), attempt(False, 1, 2, 3, tested_at=9), False),
        (attempt(False, -2, -2), attempt(False, -2, -2), False),
        (attempt(False), attempt(False), False),
        (attempt(False, tested_at=1), attempt(False, tested_at=1), True),
    ],
)
def test_a_fail_that_follows_a_pass_is_a_repeat_only_if_its_results_or_time_show_it(first, again, passes):
    assert merge([first, attempt(True, 5, 6, 7), again]).passed.tolist() == [passes]


def test_a_fail_without_results_is_a_repeat_in_a_file_that_is_sent_again_but_only_once():
    def file(*attempts):
        other_die = replace(attempt(True, 1, 2, 3), die_x=np.int32([9]))
        return joined([AttemptLog.of(one) for one in (other_die, *attempts)]).rows

    failed, mended = attempt(False), attempt(True, 5, 6, 7)
    assert merge([file(failed), mended, file(failed)]).passed.all()
    assert not merge([file(failed, mended), file(failed, mended, failed)]).passed.all()


def test_a_fuller_copy_completes_its_attempt_and_does_not_follow_a_retest():
    found = history([attempt(True, 1, 2), attempt(False, 9), attempt(True, 1, 2, 3, 4)])
    assert rows(found.wafer(np.arange(2))) == [[1, 2, 3, 4], [9, None, None, None]] and found.counts.tolist() == [2]


@pytest.mark.parametrize(("hours", "in_doubt"), [(-20, True), (3, True), (15, False)])
def test_local_and_zoned_times_are_in_doubt_unless_no_zone_could_swap_them(hours, in_doubt):
    pieces = [attempt(False, 1, tested_at=1e9), attempt(True, 2, tested_at=1e9 + hours * 3600, local_time=True)]
    assert history(pieces).unzoned.tolist() == [in_doubt]


@pytest.mark.parametrize(("month", "last"), [("Jan", 2), ("Jul", 1)])
def test_a_time_zone_follows_summer_time(wafers_in, month, last):
    table = f"lot,wafer,x,y,tested_at,a\nL,1,0,0,10 {month} 2026 12:00 +00:00,1\nL,1,0,0,10 {month} 2026 13:30,2\n"
    assert rows(*wafers_in(table, time_zone="Europe/Berlin")) == [[last]]


def test_a_placeholder_position_on_every_row_takes_no_quadratic_time():
    many = np.arange(60_000.0)
    assert history([piece(0 * many, 1.001 ** (many % 20_000))]).counts[0] >= 20_000
