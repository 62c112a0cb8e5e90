import numpy as np
import pytest

from tests.model.rules.maps import flagged, one_test
from waferscreen_model.evaluation.rule_scores import dynamic_pat_scores
from waferscreen_model.rules.flags import Rule
from waferscreen_model.wafer import Spec

# 0 to 54 with two more on each side: 59 results, median 27, quartiles 12.5 and 41.5.
# The robust sigma is 29 / 1.35 = 21.48, so the limits are 27 ± 128.9: -101.9 and 155.9.
EXAMPLE = np.array([*range(55), -102, -101, 155, 156])


@pytest.mark.parametrize("unit", [1, 1e-11, 1e9])
def test_dynamic_limits_are_six_robust_sigmas_from_the_median(unit):
    assert flagged(Rule.DYNAMIC_PAT, one_test(EXAMPLE * unit)) == [55, 58]


def test_the_score_is_the_distance_in_robust_sigmas():
    assert dynamic_pat_scores(one_test(EXAMPLE))[[27, 58]] == pytest.approx([0, 129 / (29 / 1.35)])


def test_limits_are_never_outside_the_spec():
    assert flagged(Rule.DYNAMIC_PAT, one_test(EXAMPLE, specs={"t": Spec("V", high=100)})) == [55, 57, 58]
    assert flagged(Rule.DYNAMIC_PAT, one_test(EXAMPLE, specs={"t": Spec("V", 0, 0)})) == [55, 58]


def test_tester_fails_and_gaps_neither_set_limits_nor_are_flagged():
    wafer = one_test([*EXAMPLE, *[1e6] * 40, np.nan], passed=[True] * 59 + [False] * 40 + [True])
    assert flagged(Rule.DYNAMIC_PAT, wafer) == [55, 58]


def test_each_site_with_enough_dies_has_its_own_limits():
    wafer = one_test([*EXAMPLE, *EXAMPLE + 1000, 500, 9000], site=[0] * 59 + [1] * 59 + [2, 2])
    # Site 2 has two dies, so the wafer's wide limits judge them.
    assert flagged(Rule.DYNAMIC_PAT, wafer) == [55, 58, 114, 117, 119]


def test_one_step_of_a_quantized_test_is_no_outlier():
    # The quartiles coincide and count as one step apart: the limits are 7 ± 4.4.
    assert flagged(Rule.DYNAMIC_PAT, one_test([7] * 50 + [6, 8, 11, 12])) == [53]


def test_levels_split_by_an_offset_do_not_shrink_the_step():
    assert flagged(Rule.DYNAMIC_PAT, one_test([110] * 14 + [117] * 80 + [117.8] * 6 + [167])) == [100]


def test_too_few_dies_set_no_dynamic_limits():
    assert flagged(Rule.DYNAMIC_PAT, one_test([*range(18), 1e6])) == []


def history(lots, parts=55):
    return [one_test(range(parts), lot_key=str(lot)) for lot in range(lots)]


def test_static_limits_come_from_the_training_lots():
    # Six lots of 0 to 54: median 27, quartiles 13 and 41, so the limits are 27 ± 124.4.
    assert flagged(Rule.STATIC_PAT, one_test([-98, -97, 151, 152]), history(6)) == [0, 3]


@pytest.mark.parametrize("training", [history(5), history(6, parts=29)])
def test_static_limits_need_six_lots_of_thirty_parts(training):
    assert flagged(Rule.STATIC_PAT, one_test([1e6]), training) == []


def test_static_limits_are_by_site():
    training = [one_test([*range(55), *range(1000, 1055)], site=[0] * 55 + [1] * 55, lot_key=lot) for lot in "abcdef"]
    assert flagged(Rule.STATIC_PAT, one_test([27, 27, 1027, 500], site=[0, 1, 1, 9]), training) == [1]
