import numpy as np
import pytest

from tests.quick import train_quickly
from waferscreen.readers.reading import read
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import Decision
from waferscreen_model.wafer import Wafer


def twins(dies, seed):
    """Tests come in tightly related fours."""
    rng = np.random.default_rng(seed)
    values = np.repeat(rng.normal(size=(dies, 5)), 4, axis=1) + 0.05 * rng.normal(size=(dies, 20))
    return Wafer.of(values, [f"t{test}" for test in range(20)])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model.load(train_quickly([twins(1000, 1)], tmp_path_factory.mktemp("twins")))


@pytest.mark.parametrize("sigmas", [1, -3, 12, 300])
def test_one_moved_test_does_not_incriminate_its_partners(model, sigmas):
    wafer = twins(500, 2)
    original, before = wafer.values[:5, 5].copy(), model.deviations(model.examine(wafer))
    wafer.values[:5, 5] += sigmas
    examined = model.examine(wafer)
    scores = model.decide(examined)
    assert (scores.top_tests[:5, 0] == 5).all()
    np.testing.assert_allclose(scores.top_expected[:5, 0], original, atol=0.3)
    assert np.abs(model.deviations(examined) - before)[:5, [4, 6, 7]].max() < 1.5


def test_on_a_real_wafer_iddq_outliers_are_screened_and_explained_within_limits(sample_data, tmp_path):
    wafer = read(list(sample_data.glob("stdf/d10_wafer*")))[0]
    model = Model.load(train_quickly([wafer], tmp_path))
    examined = model.examine(wafer)
    scores, delta = model.decide(examined), wafer.values[:, wafer.tests.index("805346:IDDq_MinMaxDelta")]
    assert np.mean(scores.decision[np.argsort(-np.where(wafer.passed, delta, 0))[:39]] == Decision.SCREEN) >= 0.9
    rows = np.flatnonzero(scores.decision == Decision.SCREEN)
    leading = scores.top_tests[rows, 0]
    assert np.mean([model.tests[test] in model.manifest.contact_tests for test in leading]) < 0.15
    deviation = model.deviations(examined)[rows, leading]
    assert np.mean(np.abs(deviation) > 3) > 0.95
    np.testing.assert_array_equal(np.sign(deviation), np.sign(scores.top_measured - scores.top_expected)[rows, 0])
    worst = model.explain(examined, int(np.flatnonzero((wafer.die_x == 72) & (wafer.die_y == 15))[0]))
    assert worst.expected[model.tests.index("805346:IDDq_MinMaxDelta")] < 30e-9
    passing = examined.wafer.values[wafer.passed]
    assert ((worst.expected >= np.nanmin(passing, axis=0)) & (worst.expected <= np.nanmax(passing, axis=0))).all()
