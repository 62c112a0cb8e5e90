"""Trains the recipe of Diffuse to Detect, as published."""

from collections.abc import Sequence

import numpy as np

from waferscreen_model.bundle.manifest import ChoiceOfTests
from waferscreen_model.bundle.runtime import open_graphs
from waferscreen_model.detector.calibration import Calibration
from waferscreen_model.detector.evidence import Kind
from waferscreen_model.detector.graphs import coordinates
from waferscreen_model.detector.paper import PaperDetector, z_scores
from waferscreen_model.detector.pooling import Groups
from waferscreen_model.detector.ranking import Ranking, ScoreCombiner
from waferscreen_model.detector.scaling import MIN_WAFER_DIES
from waferscreen_model.networks.diffusion import DiffusionScore
from waferscreen_model.training.crossfit import cross_fit
from waferscreen_model.training.dataset import Dataset, prepare
from waferscreen_model.training.export import export
from waferscreen_model.training.fit import Fit
from waferscreen_model.training.optimizer import Hardware, infer
from waferscreen_model.training.presets import Preset
from waferscreen_model.training.sampling import Folds
from waferscreen_model.training.shape_networks import build_diffusion, fit_autoencoder, fit_diffusion, shape_graphs
from waferscreen_model.wafer import Mask, Wafer

_MAX_MISSING_SHARE = 0.05  # the paper gives no figure


def prepare_paper(wafers: Sequence[Wafer], choice: ChoiceOfTests) -> Dataset:
    return prepare(wafers, choice, _MAX_MISSING_SHARE, lambda _: {}).keeping(_complete)


def fit_paper(data: Dataset, groups: Groups, folds: Folds, preset: Preset, hardware: Hardware) -> Fit:
    """Only the dies that the networks never see set the threshold."""
    crossed, learn = cross_fit(data, folds.of_die, groups), ~folds.held_out_fifth
    inputs = np.concatenate([z_scores(wafer, np.arange(len(wafer)))[0].T for wafer in data.wafers])
    autoencoder, first = fit_autoencoder(inputs[learn], preset, hardware)
    latents, places = infer(autoencoder.encoder, inputs), np.concatenate(list(map(coordinates, data.wafers)))
    diffusion = build_diffusion(preset)
    second = fit_diffusion("denoiser", diffusion, [latents[learn], places[learn]], preset, hardware)
    score = DiffusionScore(diffusion, preset.timesteps, noisy=True)
    evidence = {kind: values[~learn] for kind, values in crossed.evidence.items() if kind != Kind.RUN_SHIFT}
    evidence[Kind.DIFFUSION] = infer(score, latents[~learn], places[~learn])
    files, scores = (
        export(shape_graphs(autoencoder, score, inputs, latents, places, preset)),
        evidence[Kind.DIFFUSION].astype(float),
    )
    combiner = ScoreCombiner({kind: Ranking.fit(values) for kind, values in evidence.items()}, {Kind.DIFFUSION: 1.0})
    shared = (crossed.residuals, groups, open_graphs(files, "onnx"), preset.scoring_batch_dies, combiner)
    detector = PaperDetector(*shared, Calibration.fit(scores, 0, np.empty(0)), None)
    losses = {"autoencoder": first, "denoiser": second}
    return Fit(detector, files, losses, np.flatnonzero(~learn), scores, 0, latents, crossed.signals)


def _complete(wafer: Wafer) -> Mask:
    """Complete cases only, on wafers that have a mean and a spread of their own."""
    complete = ~np.isnan(wafer.values).any(axis=1)
    return np.asarray(complete & (complete.sum() >= MIN_WAFER_DIES))
