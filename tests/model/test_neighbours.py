import numpy as np
import pytest
from scipy.spatial import KDTree

from waferscreen_model.neighbours import nearest


@pytest.mark.parametrize("count", [4, 5, 8, 12])
@pytest.mark.parametrize(("share", "repeats"), [(1, 0), (0.95, 0), (0.3, 0), (1, 3)])
def test_the_neighbours_are_those_that_a_search_of_the_whole_map_finds(count, share, repeats):
    y, x = np.mgrid[-9:9, -7:8].reshape(2, -1).astype(np.int32)
    rows = np.sort(
        np.r_[np.flatnonzero(np.random.default_rng(0).random(len(x)) < share), np.arange(100, 100 + repeats)]
    )
    points = np.column_stack((x[rows], y[rows]))
    searched = KDTree(points).query(points, range(2, count + 2))[1]
    np.testing.assert_array_equal(np.sort(nearest(*points.T, count)), np.sort(searched))
