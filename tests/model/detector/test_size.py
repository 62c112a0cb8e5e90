import numpy as np

from waferscreen_model.compiled import fast_exp
from waferscreen_model.detector.evidence import Kind
from waferscreen_model.detector.size import GROSS_SIZE
from waferscreen_model.detector.weights import choose_weights


def test_sizes_match_their_reference(detector, normalized):
    sizes, scaling, weights = detector.residuals.sizes, detector.residuals.scaling, detector.groups.weights
    sigmas, widening = normalized.sigmas.T.astype(float), np.linspace(1, 2, len(weights), dtype=np.float32)
    nepers = np.where(scaling.logged, scaling.scale, 1)
    straight = np.where(scaling.logged, np.expm1((sigmas * nepers).clip(-20, 20)) / nepers, sigmas)
    size = straight / sizes.unit / widening
    size = np.where(np.abs(straight) < 3.5 * normalized.step_sigmas, size.clip(-sizes.ordinary, sizes.ordinary), size)
    softened = 3 * np.arcsinh(size * np.sqrt(weights) / 3)
    found = sizes.measure(normalized, widening, scaling, weights)
    np.testing.assert_allclose(
        sizes.of(normalized.sigmas, scaling, normalized.step_sigmas, widening).T, size, 0.02, 2e-3
    )
    np.testing.assert_allclose(found.softened.T, softened, rtol=0.01, atol=2e-3)
    np.testing.assert_allclose(found.energy, np.square(softened).sum(axis=1), rtol=0.01)
    np.testing.assert_array_equal(found.gross, np.abs(size).max(axis=1) > GROSS_SIZE)
    assert found.gross[[3, 90]].all()


def test_the_fast_exponential_is_within_a_percent():
    values = np.linspace(-4.4, 4.4, 50, dtype=np.float32)
    np.testing.assert_allclose([fast_exp(value) for value in values], np.exp(values), rtol=0.01)


def test_the_size_dit_keeps_growing_however_far_out_a_die_is(detector):
    latents = np.zeros((4, 16), np.float32)
    latents[:, 0] = (0, 10, 30, 100)
    distance = np.sqrt(detector.graphs("size_dit")(latents, np.square(latents).sum(axis=1)))
    np.testing.assert_allclose(np.diff(distance)[1:], (20, 70), rtol=0.05)
    assert distance[0] < distance[1] / 3


def test_size_gets_more_of_the_budget_where_training_dies_have_a_long_tail():
    normal = np.random.default_rng(0).chisquare(50, 4000)
    leaky = np.where(np.arange(4000) % 25, normal, 10 * normal)
    shares = [choose_weights(size) for size in (normal, leaky)]
    assert [weights[Kind.SIZE] for weights in shares] == [0.15, 0.5]
    np.testing.assert_allclose([sum(weights.values()) for weights in shares], 1)
