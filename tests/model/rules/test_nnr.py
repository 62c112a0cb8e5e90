import numpy as np
import pytest

from tests.model.rules.maps import flagged, grid, one_test
from waferscreen_model.neighbours import nearest
from waferscreen_model.rules.flags import Rule
from waferscreen_model.rules.nnr import nnr_worst_tests


@pytest.mark.parametrize("step", [1, 3])
def test_a_die_that_is_ordinary_for_the_wafer_but_not_for_its_place_is_flagged(step):
    # Results rise by 1 a column, so residuals are 0 inside and at most 1 at the edge. Their quartiles count as
    # one step apart, and the limits are ± 4.4. Two dies of column 3 read 8 and 7: residuals 5 and 4.
    values = grid(15)["die_x"].astype(float)
    values[[3 * 15 + 3, 9 * 15 + 3]] = 8, 7
    wafer = one_test(values, **grid(15, (step, step)))
    assert flagged(Rule.NNR, wafer) == [3 * 15 + 3]
    assert flagged(Rule.DYNAMIC_PAT, wafer) == []


def test_failed_neighbours_and_site_offsets_do_not_count():
    place = grid(15)
    ring = (np.maximum(abs(place["die_x"] - 7), abs(place["die_y"] - 7)) == 1).astype(int)
    site = place["die_y"] % 2
    values = np.random.default_rng(0).normal(size=225) + 1000 * ring + 50 * site
    assert flagged(Rule.NNR, one_test(values, passed=ring == 0, site=site, **place)) == []


def test_the_sorting_network_agrees_with_numpy():
    x, y = grid(20).values()
    table = np.random.default_rng(1).standard_t(3, (400, 300)).astype(np.float32)
    residuals = table - np.median(table[nearest(x, y, 8)], axis=1)
    low, median, high = np.quantile(residuals, [0.25, 0.5, 0.75], axis=0)
    sigmas = abs(residuals - median) / ((high - low) / 1.35)
    expected = np.where(sigmas.max(axis=1) > 8, sigmas.argmax(axis=1), -1)
    assert 50 < (expected >= 0).sum() < 350
    assert np.array_equal(nnr_worst_tests(table, x, y, np.zeros(300), 8), expected)
