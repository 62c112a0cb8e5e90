import numpy as np
import pytest

from tests.model.rules.maps import flagged, grid, one_test
from waferscreen_model.rules.flags import Rule
from waferscreen_model.rules.spatial import at_positions, failing_positions
from waferscreen_model.wafer import ABSENT

# x failed. G has half of its adjacent dies failed or more: 4 of 8 inside, 3 of 5 at the edge, 2 of 3 in the corner.
MAP = """
    G x . . . .
    x . . . . .
    . . . . . .
    . . x x x .
    . . x G G x
    . . . . x G
"""


@pytest.mark.parametrize("step", [(1, 1), (2, 2), (4, 1)])
def test_gdbn_flags_good_dies_with_half_their_neighbours_failed(step):
    dies = np.array(MAP.split())
    wafer = one_test(np.zeros(36), passed=dies != "x", **grid(6, step))
    assert flagged(Rule.GDBN, wafer) == np.flatnonzero(dies == "G").tolist()
    assert flagged(Rule.GDBN, wafer, gdbn_share=0.6) == [0, 27, 35]


def test_zpat_finds_positions_that_fail_on_half_of_the_wafers():
    x, y = np.array([-1, 0, 0, ABSENT], np.int32), np.array([-2, -2, 5, ABSENT], np.int32)
    # Of six wafers, the positions fail on 3, 2 and 0. Parts without coordinates share no position.
    fails = np.array([[1, 1, 0, 1]] * 2 + [[1, 0, 0, 1]] + [[0, 0, 0, 1]] * 3, bool)
    positions = failing_positions([(x, y, failed) for failed in fails], 0.5)
    assert positions.tolist() == [[-1, -2]]
    assert at_positions(x, y, positions).tolist() == [True, False, False, False]


def test_zpat_needs_three_fails():
    one = (np.zeros(1, np.int32), np.zeros(1, np.int32), np.ones(1, bool))
    assert [len(failing_positions([one] * wafers, 0.5)) for wafers in (0, 2, 3)] == [0, 0, 1]
