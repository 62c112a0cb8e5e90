import numpy as np
import pytest
import torch

from waferscreen_model.bundle.runtime import onnx_graph
from waferscreen_model.networks.autoencoder import Autoencoder
from waferscreen_model.networks.diffusion import ReverseStep, cosine_schedule
from waferscreen_model.training.known_failures.classifier import CLASSIFIERS, margins
from waferscreen_model.training.known_failures.export import export_classifier
from waferscreen_model.training.known_failures.oversampling import oversample
from waferscreen_model.training.presets import DEFAULT, PAPER
from waferscreen_model.training.shape_networks import build_diffusion


@pytest.fixture(scope="module")
def paper():
    return build_diffusion(PAPER)


def test_the_paper_preset_has_about_four_million_parameters(paper):
    modules = paper, Autoencoder(1158, PAPER.hidden, PAPER.latent)
    assert sum(p.numel() for module in modules for p in module.parameters()) == pytest.approx(4e6, rel=0.1)


def test_an_untrained_dit_predicts_no_noise(paper):
    tokens = paper.tokenizer(torch.randn(3, 128), torch.zeros(3, 2))
    assert tokens.shape == (3, 4, 32)
    assert not paper.denoiser(tokens, paper.denoiser.condition(torch.tensor([100]))).any()


def test_the_die_embedding_starts_linear(paper):
    embedding, places = paper.tokenizer.die_embedding, torch.tensor([[3.0, -2.0]])
    before = embedding(places)
    torch.nn.init.normal_(embedding.residual[0].weight)
    assert torch.equal(embedding(places), before)


def test_the_reverse_diffusion_asks_the_dit_about_no_timestep_below_its_training(monkeypatch):
    diffusion, asked = build_diffusion(DEFAULT), []
    condition = diffusion.denoiser.condition
    monkeypatch.setattr(diffusion.denoiser, "condition", lambda steps: asked.append(steps.item()) or condition(steps))
    step, latents = ReverseStep(diffusion, DEFAULT.latent, first_timestep=150), torch.ones(1, DEFAULT.latent)
    for timestep in (1.0, 149.0, 200.0):
        step(latents, torch.zeros(1, 2), torch.tensor([timestep]), latents)
    assert asked == [150, 150, 200]


def test_the_cosine_schedule_falls_from_one_to_nothing():
    signal = cosine_schedule()
    assert (signal[0], signal[500], signal[-1]) == pytest.approx((1, 0.4938, 0), abs=1e-4)
    assert (signal.diff() < 0).all()


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_an_exported_classifier_gives_scikit_learns_margins(name):
    features = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)
    fitted = CLASSIFIERS[name](6).fit(features[:200], features[:200, :2].sum(axis=1) > 1.5)
    graph = onnx_graph(export_classifier(fitted, features))
    np.testing.assert_allclose(graph(features[200:]), margins(fitted, features[200:]), atol=1e-4)


def test_the_wgan_makes_new_failures_like_the_known_ones():
    torch.manual_seed(0)
    along = np.random.default_rng(0).normal(size=(30, 1))
    failures = (10 + along * [3, -3, 3]).astype(np.float32)
    more = oversample(failures, 500)
    np.testing.assert_array_equal(more[:30], failures)
    assert len(np.unique(more, axis=0)) == 500
    assert np.abs(more.mean(axis=0) - failures.mean(axis=0)).max() < 2
    assert np.corrcoef(more[30:].T)[0, 1] < -0.7
