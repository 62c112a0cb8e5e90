import numpy as np

from waferscreen_model.scoring.alignment import _census


def test_results_are_counted_as_numpy_counts_them():
    results = np.random.default_rng(0).choice(np.float32([np.nan, 0, -1e-3, 2, -50, 900]), (3, 99))
    magnitude = np.float32([0.01, 1, 500])
    ratio = np.abs(results) / magnitude[:, None]
    expected = [(~np.isnan(results)).sum(axis=1), ((ratio < 0.01) | (ratio > 100)).sum(axis=1)]
    np.testing.assert_array_equal(_census(results, magnitude), expected)
