import math
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.service.readers.stdf_files import Stdf, varied
from tests.service.readers.table_files import assert_same, by_position, rows
from waferscreen.attempts.history import History
from waferscreen.attempts.log import AttemptLog
from waferscreen.readers.containers import CutShortError
from waferscreen.readers.dies import LARGEST_RESULT
from waferscreen.readers.options import Limits, ReadOptions
from waferscreen.readers.stdf.reader import read_stdf
from waferscreen_model.errors import InputError, LimitError
from waferscreen_model.wafer import ABSENT, Setup, Spec


def read(data, **options):
    data = data.closed() if isinstance(data, Stdf) else data
    return read_stdf(np.array(bytearray(data), dtype=np.uint8), ReadOptions(**options))


def only(data, **options):
    (wafer,) = read(data, **options)
    return wafer


def test_both_byte_orders_give_the_same_wafers():
    for little, big in zip(read(varied("<")), read(varied(">")), strict=True):
        assert_same(little, replace(big, wf_key=little.wf_key))  # a blank id is made from the bytes


def test_lot_setup_and_orientation_are_read_after_a_vur():
    wafer = only(Stdf(vur=True, started=1000).wcr(b"L", b"L", b"D", 100, 50, unit=4).wir("07").die(3, -2, [1.5]))
    assert (wafer.lot_key, wafer.wf_key, wafer.tested_at[0]) == ("L1", "07", 1000)
    assert wafer.setup == Setup("CHIP", "program", "rev2", "CP1", "25", "left", "left", "down", 1.27, 2.54, 5.08)
    assert by_position(wafer) == {(3, -2): ({"1:t1": 1.5}, True)}


def test_interleaved_results_go_to_the_part_on_their_head_and_site():
    file = Stdf().wir().pir(0).pir(1).pir(1, head=2)
    file.ptr(1, 20, site=1).ptr(1, 30, site=1, head=2).ptr(1, 10, site=0)
    wafer = only(file.prr(2, 0, site=1).prr(1, 0, site=0).prr(3, 0, site=1, head=2))
    assert (wafer.die_x.tolist(), wafer.site.tolist(), rows(wafer)) == ([1, 2, 3], [0, 1, 1], [[10], [20], [30]])


def test_unflagged_retest_replaces_the_verdict_and_all_results():
    wafer = only(Stdf().wir().die(1, 1, [1, 2], flags=8).die(2, 1, [3, 4]).die(1, 1, [5]))
    assert by_position(wafer) == {(1, 1): ({"1:t1": 5}, True), (2, 1): ({"1:t1": 3, "2:t2": 4}, True)}


def test_dies_with_a_bin_and_no_results_and_branching_flows_leave_gaps():
    wafer = only(Stdf().wir().die(0, 0).die(2, 0, [1, None, 3]).die(4, 0, [1, 2]))
    assert wafer.tests == ("1:t1", "3:t3", "2:t2")
    assert rows(wafer) == [[None, None, None], [1, 3, None], [1, None, 2]]
    assert wafer.passed.all()


def test_one_number_under_many_names_is_many_tests():
    file = Stdf().wir()
    for x in range(2):
        file.pir().ptr(0, x, "a").ptr(0, x + 10, "b").ptr(0, x + 20, "ab").prr(x, 0)
    wafer = only(file)
    assert (wafer.tests, rows(wafer)) == (("0:a", "0:b", "0:ab"), [[0, 10, 20], [1, 11, 21]])


@pytest.mark.parametrize("names", [["iddq", None, "", "iddq  "], [None, "  ", "iddq", None]])
def test_blank_name_inherits(names):
    file = Stdf().wir()
    for x, name in enumerate(names):
        file.pir().ptr(7, x, name).prr(x, 0)
    wafer = only(file)
    assert (wafer.tests, rows(wafer)) == (("7:iddq",), [[0], [1], [2], [3]])


def test_long_records_unknown_records_and_windows_bytes_are_harmless():
    file = Stdf().wir().record(50, 10, b"\xff" * 9).record(15, 30, b"\0" * 40).record(200, 7, b"").pir()
    wafer = only(file.ptr(1, 2.5, b"a\x96b\x81", limits=(0, 3, "V"), extra=bytes(3) + b"\xff" * 50).prr(0, 0))
    assert (wafer.tests, rows(wafer)) == (("1:a\u2013b\\x81",), [[2.5]])


def test_first_record_sets_the_limits_even_outside_a_part_and_values_are_not_scaled():
    file = Stdf().ptr(1, 0, "a", flags=0x10, limits=(1, 2, "V")).wir().pir().ptr(1, 1.5, limits=(5, 6, "mV"), opt=0x30)
    file.ptr(1, 3, "b", limits=(7, 8, ""), opt=0x10).ptr(2, 4, "c", limits=(7, 8, "A"), opt=0x80).ptr(3, 5)
    wafer = only(file.prr(0, 0))
    assert (wafer.specs["1:a"], wafer.specs["1:b"]) == (Spec("V", 1, 2), Spec("V", 1, 8))
    assert wafer.specs["2:c"].low == 7 and math.isnan(wafer.specs["2:c"].high) and math.isnan(wafer.specs["3:"].low)
    assert rows(wafer) == [[1.5, 3, 4, 5]]


@pytest.mark.parametrize(
    ("flags", "parm", "usable"),
    [
        *((1 << bit, 0, bit >= 6) for bit in range(8)),
        *((0, 1 << bit, bit >= 3) for bit in range(8)),
    ],
)
def test_flags_decide_which_results_are_usable(flags, parm, usable):
    wafer = only(Stdf().wir().die(0, 0, [1]).pir().ptr(1, 2, flags=flags, parm=parm).prr(1, 0))
    assert rows(wafer)[1] == [2 if usable else None]


def test_extreme_values_are_kept_exactly_and_infinite_ones_are_finite():
    values = [999.9, 1e-9, 1.0000001e-9, math.inf, -math.inf]
    wafer = only(Stdf().wir().die(0, 0, [*values, math.nan]))
    assert wafer.values[0].tolist() == [*np.float32(values[:3]).tolist(), LARGEST_RESULT, -LARGEST_RESULT]


def test_mpr_has_a_test_for_each_pin_and_an_override_lasts_one_record():
    file = Stdf().pmr(1, "VDD").pmr(2, "SCK").wir()
    for x, pins in enumerate([[1, 2], [2, 1], None]):
        file.pir().mpr(5, [10 + x, 20 + x], "leak" if pins else "", pins=pins, flags=2).prr(x, 0)
    wafer = only(file)
    assert (wafer.tests, rows(wafer)) == (("5:leak:VDD", "5:leak:SCK"), [[10, 20], [21, 11], [12, 22]])
    assert wafer.specs["5:leak:SCK"] == Spec("V", -1, 9)


def test_mpr_results_without_distinct_pins_go_by_position():
    file = Stdf().pmr(1, "VDD").pir().mpr(1, [1, 2], "a").mpr(2, [3, 4], "b", pins=[1]).mpr(3, [5, 6], "c", pins=[1, 1])
    assert only(file.prr()).tests == ("1:a:0", "1:a:1", "2:b:0", "2:b:1", "3:c:VDD#0", "3:c:VDD#1")


def test_verdict_comes_from_the_flags_or_else_the_bin():
    file = Stdf().wir().die(0, 0, flags=8).die(1, 0, flags=16, hard_bin=7).die(2, 0, flags=16, hard_bin=2)
    wafer = only(file.die(3, 0, flags=4).die(4, 0, hard_bin=9), good_bins=(1, 2))
    assert wafer.passed.tolist() == [False, False, True, True, True]
    assert wafer.aborted.tolist() == [False, False, False, True, False]


def test_bin_record_fails_a_die_whatever_its_flags_and_passes_one_that_has_no_verdict():
    file = Stdf().wir()
    for x, (flags, hard_bin) in enumerate([(0, 7), (16, 0), (8, 0), (16, 1), (0, 3), (16, 3), (0, 4)]):
        file.die(x, 0, flags=flags, hard_bin=hard_bin)
    file.hbr(7, b"F").hbr(0, b"P").hbr(1, b"F").hbr(3, b" ").hbr(4, b"F", site=0).hbr(4, b"P", site=1)
    assert only(file).passed.tolist() == [False, True, False, False, True, False, False]


def test_test_repeated_within_a_part_keeps_each_result_in_its_place():
    file = Stdf().wir().pir(0).pir(1).ptr(5, 0, "leak", site=0, flags=0x10, limits=(0, 20, "A"))
    for run in (1, 2, 3):
        file.ptr(5, run, site=0).ptr(5, 10 + run, site=1, flags=int(run == 2)).mpr(6, [run], "pin", site=0)
    wafer = only(file.prr(0, 0, site=0).prr(1, 0, site=1))
    assert wafer.tests == ("5:leak", "5:leak#2", "5:leak#3", "6:pin:0", "6:pin:0#2", "6:pin:0#3")
    assert rows(wafer) == [[1, 2, 3, 1, 2, 3], [11, None, 13, None, None, None]]
    assert wafer.specs["5:leak#3"] == Spec("A", 0, 20)


def test_limit_that_differs_by_part_is_not_the_tests():
    file = Stdf().wir()
    for x in range(3):
        file.pir().ptr(1, x, "a", limits=(-1, x + 1, "V")).ptr(2, x, "b", limits=(0, 9, "V")).prr(x, 0)
    specs = only(file).specs
    assert specs["1:a"].low == -1 and math.isnan(specs["1:a"].high) and specs["2:b"] == Spec("V", 0, 9)


def test_result_that_is_displayed_as_a_percentage_is_a_plain_ratio():
    file = Stdf().pir().ptr(1, 0.5, "a", limits=(0, 1, "%"), scale=2).ptr(2, 50, "b", limits=(0, 99, "%"), scale=0)
    wafer = only(file.prr())
    assert (rows(wafer), wafer.specs) == ([[0.5, 50]], {"1:a": Spec("", 0, 1), "2:b": Spec("%", 0, 99)})


@pytest.mark.parametrize(
    ("word", "encoding"), [*product(["°C", "µA", "Vout ±5%"], ["utf-8", "cp1252"]), ("Rds_Ω", "utf-8")]
)
def test_text_is_utf_8_or_windows_1252(word, encoding):
    wafer = only(Stdf().pir().ptr(1, 1, word.encode(encoding), limits=(0, 2, word.encode(encoding))).prr())
    assert wafer.specs == {f"1:{word}": Spec(word, 0, 2)}


def test_atdf_is_refused_by_name(wafers_in):
    with pytest.raises(InputError, match=r"ATDF.*convert it to STDF"):
        wafers_in("FAR:A|4|2|U\nMIR:L1|DEV\nPIR:1|1\n")


def test_closing_wafer_id_wins_and_blank_ones_stay_apart():
    file = Stdf().wir("old").die(0, 0, [1]).wrr("01").wir("02").die(0, 0, [None, 2]).wrr("")
    wafers = read(file.wir("").die(0, 0, [3]).wrr().wir("").die(0, 0, [4]).wrr().wir("01").die(0, 0, [5]).wrr())
    assert [wafer.wf_key[:7] for wafer in wafers] == ["01", "02", "unnamed", "unnamed"]
    assert [rows(wafer) for wafer in wafers] == [[[1], [5]], [[2]], [[3]], [[4]]]
    assert wafers[1].tests == ("2:t2",)


def test_two_heads_probe_two_wafers_at_once():
    file = Stdf().wir("A", head=1).wir("B", head=2).die(0, 0, [1]).die(0, 0, [2], head=2).wrr(head=1)
    wafers = read(file.die(1, 0, [3], head=2).wrr(head=2))
    assert {wafer.wf_key: rows(wafer) for wafer in wafers} == {"A": [[1]], "B": [[2], [3]]}


def test_packaged_parts_merge_only_when_flagged_or_declared_unique():
    file = Stdf().die(values=[1], part_id="1").die(values=[2], part_id="2").die(values=[3], part_id="1")
    file.die(values=[4], part_id="2", flags=1).die(values=[5]).die(values=[6], flags=1)
    log = AttemptLog.of(only(file))
    assert rows(History.of(log).latest) == [[1], [4], [3], [5], [6]]
    assert rows(History.of(log, unique_part_ids=True).latest) == [[3], [4], [5], [6]]
    assert (only(file).die_x == ABSENT).all()


def test_file_cut_anywhere_is_refused_with_the_offset():
    data = varied()
    for size in range(len(data)):
        with pytest.raises(CutShortError, match=r"byte \d+"):
            read(data[:size])


def test_run_of_zeros_is_refused_with_the_offset():
    file = Stdf().wir().die(0, 0, [1])
    offset = len(file.data)
    file.data += bytes(512)
    with pytest.raises(InputError, match=f"damaged at byte {offset}:"):
        read(file.die(1, 0, [1]))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (Stdf().ptr(1, 1).closed(), "belongs to no part"),
        (Stdf().die().pir().ptr(1, 1).closed(), "has no PRR"),
        (Stdf().pir().pir().prr().closed(), "has no PRR"),
        (Stdf().pir().record(15, 15, bytes(10) + b"\xff\xff").prr().closed(), "too short"),
        (Stdf().closed(), "no parts"),
        (varied() + varied(), "follows the closing MRR"),
        (varied()[:5] + b"\3" + varied()[6:], "version 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_structure_is_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        read(data)


@pytest.mark.parametrize("tests", [11, 100])
def test_too_many_tests_are_refused(tests):
    with pytest.raises(LimitError, match="10 tests"):
        read(Stdf().die(values=range(tests)), limits=Limits(tests=10))


def test_test_names_that_change_with_every_die_are_refused():
    file = Stdf()
    for part in range(6000):
        file.pir().ptr(1, 1, f"serial {part}").prr()
    with pytest.raises(LimitError, match="change from die to die"):
        read(file)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(varied()) - 1), st.integers(0, 255)), min_size=1, max_size=4))
def test_damaged_file_is_refused_or_gives_sound_wafers(changes):
    data = bytearray(varied())
    for offset, byte in changes:
        data[offset] = byte
    with suppress(InputError):
        for wafer in read(data):
            assert wafer.values.shape == (len(wafer.die_x), len(set(wafer.tests)))
            assert not np.isinf(wafer.values).any()
