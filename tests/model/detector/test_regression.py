import numpy as np
import pytest

from waferscreen_model.detector import regression
from waferscreen_model.detector.regression import FILL_SIGMAS, FILL_SWEEPS, Regression
from waferscreen_model.insertion import Origins


def test_residuals_match_one_dense_matrix(detector, normalized):
    regression, filled = detector.residuals.regression, normalized.bounded.astype(float)
    dense = (regression.loadings @ regression.projection.T).astype(float)
    np.add.at(dense, (np.arange(len(dense))[:, None], regression.partners), regression.weights)
    for test, die in list(zip(*np.nonzero(normalized.missing), strict=True)) * FILL_SWEEPS:
        filled[test, die] = np.clip(dense[test] @ filled[:, die], -FILL_SIGMAS, FILL_SIGMAS)
    expected = (normalized.sigmas - dense @ filled) / regression.noise[:, None] * ~normalized.missing
    np.testing.assert_allclose(regression.residuals_of(normalized), expected, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(np.diag(dense), 0, atol=1e-5)


def test_a_planted_relation_is_recovered():
    results = np.random.default_rng(0).normal(size=(12, 2000)).astype(np.float32)
    results[5] = 0.6 * results[1] - 0.8 * results[8] + 0.1 * results[5]
    noise = Regression.fit(results).noise
    np.testing.assert_allclose(noise[[5, 0]], [0.11, 1], rtol=0.1)


@pytest.mark.parametrize(("tests", "block_tests"), [(5, 4096), (60, 4096), (60, 50)])
def test_a_test_leans_on_its_earlier_result_and_never_the_other_way(monkeypatch, tests, block_tests):
    monkeypatch.setattr(regression, "_BLOCK_TESTS", block_tests)
    rng, names = np.random.default_rng(0), [f"t{test}" for test in range(tests)]
    earlier = rng.normal(size=(tests, 3000))
    results = np.vstack([earlier + rng.normal(0, 0.2, earlier.shape), earlier[::-1]]).astype(np.float32)

    fitted = Regression.fit(results, Origins.of([*names, *(f"cold/{name}" for name in names[::-1])], ["cold"]))

    assert fitted.noise[:tests].max() < 0.25 and fitted.noise[tests:].min() > 0.9
    assert not fitted.weights[tests:][fitted.partners[tests:] < tests].any()
