"""Trains the default detector, with an out-of-sample score for every training die."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from waferscreen_model.bundle.manifest import ChoiceOfTests
from waferscreen_model.bundle.runtime import open_graphs
from waferscreen_model.detector.calibration import Calibration
from waferscreen_model.detector.default import DefaultDetector
from waferscreen_model.detector.evidence import Kind
from waferscreen_model.detector.graphs import coordinates
from waferscreen_model.detector.latent import LatentFrame
from waferscreen_model.detector.pooling import Groups
from waferscreen_model.detector.ranking import ScoreCombiner
from waferscreen_model.detector.weights import choose_weights
from waferscreen_model.networks.diffusion import DiffusionScore
from waferscreen_model.training.bookkeeping import bookkeeping
from waferscreen_model.training.contact import contact_tests
from waferscreen_model.training.crossfit import CrossFit, cross_fit
from waferscreen_model.training.dataset import Dataset, prepare
from waferscreen_model.training.export import Network, export
from waferscreen_model.training.fit import Fit
from waferscreen_model.training.gross import without_gross
from waferscreen_model.training.optimizer import Hardware, infer
from waferscreen_model.training.presets import Preset
from waferscreen_model.training.sampling import Folds
from waferscreen_model.training.shape_networks import build_diffusion, fit_autoencoder, fit_diffusion, shape_graphs
from waferscreen_model.training.size_networks import fit_size_networks
from waferscreen_model.wafer import Doubles, Floats, Mask, Wafer

_MAX_MISSING_SHARE = 0.9
_REFERENCE_DIES, _MIN_REFERENCE_WAFERS = 2000, 4


def prepare_default(wafers: Sequence[Wafer], choice: ChoiceOfTests) -> Dataset:
    data = prepare(wafers, choice, _MAX_MISSING_SHARE, bookkeeping)
    data = without_gross(data.keeping(lambda wafer: data.coverage.objections(wafer) == ""))
    return replace(data, contact=contact_tests(data, choice))


def fit_default(data: Dataset, groups: Groups, folds: Folds, preset: Preset, hardware: Hardware) -> Fit:
    crossed, held_out = cross_fit(data, folds.of_die, groups), folds.held_out_fifth
    size = fit_size_networks(crossed.sized, ~held_out, preset, hardware)
    graphs, frame, framed, diffusion, losses = _fit_shape_networks(crossed, ~held_out, preset, hardware)
    files = export(graphs | size.graphs)
    evidence = crossed.evidence | {
        Kind.DIFFUSION: _as_if_held_out(diffusion, held_out),
        Kind.SIZE: _as_if_held_out(size.distance, held_out),
    }
    ordinary = np.flatnonzero(~crossed.sized.gross)
    by_wafer = data.by_wafer(ordinary)
    combiner = ScoreCombiner.fit(evidence, choose_weights(evidence[Kind.SIZE], Kind.FAMILY in evidence), by_wafer)
    scores = combiner.score_wafers(evidence, by_wafer)
    gross_dies = data.gross_dies + data.dies - len(ordinary)
    shared = (crossed.residuals, groups, open_graphs(files, "onnx"), preset.scoring_batch_dies, combiner)
    detector = DefaultDetector(*shared, Calibration.fit(scores, gross_dies, np.empty(0)), None, frame)
    detector = replace(
        detector, calibration=Calibration.fit(scores, gross_dies, _reference_scores(detector, data.wafers))
    )
    return Fit(
        detector, files, losses | {"size denoiser": size.losses}, ordinary, scores, gross_dies, framed, crossed.signals
    )


def _fit_shape_networks(
    crossed: CrossFit, learn: Mask, preset: Preset, hardware: Hardware
) -> tuple[dict[str, Network], LatentFrame, Floats, Floats, dict[str, list[float]]]:
    inputs = np.ascontiguousarray(crossed.signals.marginals.T)
    autoencoder, first = fit_autoencoder(inputs[learn], preset, hardware)
    latents = np.split(infer(autoencoder.encoder, inputs), np.cumsum([len(dies) for dies, _ in crossed.wafers])[:-1])
    frame = LatentFrame.fit(latents, crossed.wafers, learn)
    framed = np.concatenate([frame.framed(part, *wafer) for part, wafer in zip(latents, crossed.wafers, strict=True)])
    places = np.concatenate([coordinates(dies) for dies, _ in crossed.wafers])
    diffusion = build_diffusion(preset)
    if embedding := diffusion.tokenizer.die_embedding:
        embedding.subdue(torch.from_numpy(places))
    second = fit_diffusion("denoiser", diffusion, [framed[learn], places[learn]], preset, hardware)
    score, losses = DiffusionScore(diffusion, preset.timesteps, noisy=False), {"autoencoder": first, "denoiser": second}
    graphs = shape_graphs(autoencoder, score, inputs, framed, places, preset)
    return graphs, frame, framed, infer(score, framed, places), losses


def _as_if_held_out(evidence: Floats, held_out: Mask) -> Floats:
    """Shift and stretch the log evidence of the dies that a network was trained on to match that of the others.

    The networks are trained once, not once a fold. This keeps the held-out dies' scale and lets all dies calibrate.
    """
    logs = np.log(np.maximum(evidence, 1e-12))
    (seen_low, seen_high), (low, high) = (np.quantile(logs[part], (0.3, 0.9)) for part in (~held_out, held_out))
    matched = low + (logs - seen_low) * (high - low + 1e-6) / (seen_high - seen_low + 1e-6)
    return np.where(held_out, evidence, np.exp(np.minimum(matched, 60))).astype(np.float32)


def _reference_scores(detector: DefaultDetector, wafers: Sequence[Wafer]) -> Doubles:
    """How healthy dies score when their wafer is too small to centre. A few wafers cannot show how wafers differ."""
    if len(wafers) < _MIN_REFERENCE_WAFERS and any(wafer.wf_key or wafer.lot_key for wafer in wafers):
        return np.empty(0)
    share = max(_REFERENCE_DIES // len(wafers), 1)
    pieces = ((wafer, np.arange(0, len(wafer), -(-len(wafer) // share))) for wafer in wafers)
    return np.concatenate([detector.score(detector.observe(*piece, by_reference=True)).score for piece in pieces])
