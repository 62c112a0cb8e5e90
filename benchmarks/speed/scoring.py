"""Scoring and training beside the paper's recipe and the best-detecting peers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from pyod.models.lof import LOF
from threadpoolctl import threadpool_limits

from benchmarks.datasets import SPLITS
from benchmarks.detection import trained
from benchmarks.speed.bench import LARGE, MEDIUM, NARROW, SMALL, Bench, Size, frame, pandas_z_scores, row, seconds
from benchmarks.speed.numpy_peers import Mahalanobis, NearestNeighbours, score_lot
from waferscreen_model.detector.graphs import coordinates
from waferscreen_model.detector.paper import z_scores
from waferscreen_model.networks.autoencoder import Autoencoder
from waferscreen_model.parallel import cores, in_parallel
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import Decision
from waferscreen_model.training.optimizer import Hardware, infer
from waferscreen_model.training.presets import PAPER
from waferscreen_model.training.shape_networks import build_diffusion, fit_autoencoder, fit_diffusion
from waferscreen_model.wafer import Wafer

_TIMED_EPOCHS = 1


def score_all(model: Model, wafers: Sequence[Wafer]) -> np.ndarray:
    """Normalization, decisions and each screened die's top tests included."""
    return np.concatenate([scores.decision for scores in in_parallel(model.score, wafers)])


def eager_paper_seconds(wafer: Wafer) -> float:
    """For one die: the published recipe in plain PyTorch on all cores. Its time does not depend on its weights."""
    rows, places = np.flatnonzero(wafer.passed), torch.from_numpy(coordinates(wafer)[wafer.passed])
    encoder = Autoencoder(len(wafer.tests), PAPER.hidden, PAPER.latent).encoder
    diffusion = build_diffusion(PAPER)

    def score() -> None:
        latents = encoder(torch.from_numpy(z_scores(wafer, rows)[0].T))
        for tokens in diffusion.tokenizer(latents, places).split(128):
            for timestep in PAPER.timesteps:
                steps, noise = torch.full((len(tokens),), timestep), torch.randn_like(tokens)
                noisy = diffusion.add_noise(tokens, steps, noise)
                (noise - diffusion.denoiser(noisy, diffusion.denoiser.condition(steps))).square().sum(dim=(1, 2))

    with torch.inference_mode():
        return seconds(score, 2) / len(rows)


def fitted_lof(bench: Bench, size: Size) -> LOF:
    return LOF().fit(_peer_training(bench, size))


def _peer_training(bench: Bench, size: Size) -> np.ndarray:
    wafers = bench.lot(replace(size, wafers=-(-6300 // size.dies)), "TRAIN")
    return pandas_z_scores(frame(wafers), wafers[0].tests).to_numpy()[:6000]


def against_paper(bench: Bench) -> list[dict]:
    wafers, model = bench.lot(MEDIUM), Model.load(bench.model(MEDIUM))
    ours, dies = seconds(lambda: score_all(model, wafers), 5), sum(int(wafer.passed.sum()) for wafer in wafers)
    return [row(f"Score {MEDIUM}", ours, "paper's recipe, eager", eager_paper_seconds(wafers[0]) * dies)]


def against_peers(bench: Bench) -> list[dict]:
    rows = []
    for size in (MEDIUM, LARGE, NARROW):
        wafers, model = bench.lot(size), Model.load(bench.model(size))
        ours, repeats = seconds(partial(score_all, model, wafers), 3), 3 if size == MEDIUM else 1
        with threadpool_limits(cores(), "blas"):
            for peer in (NearestNeighbours, Mahalanobis):
                theirs = seconds(partial(score_lot, peer(_peer_training(bench, size)), wafers), repeats)
                rows.append(row(f"Score {size}", ours, f"{peer.__name__} in NumPy", theirs))
    return rows


def paper_served(bench: Bench) -> list[dict]:
    """The fully trained paper preset of the detection benchmark, on its test wafer."""
    split = SPLITS["planted"](0)
    model, wafer, served = trained(bench.work, "paper", "planted", 0, split), split.test[0], []
    ours = seconds(lambda: served.append(score_all(model, [wafer]) == Decision.SCREEN))
    eager = eager_paper_seconds(wafer.take(np.arange(600))) * len(wafer)
    on_torch = score_all(Model(model.bundle, "torchscript"), [wafer]) == Decision.SCREEN
    overlap = (served[0] & on_torch).sum() / (served[0] | on_torch).sum()
    return [row(f"Paper preset served, {len(wafer):,} dies", ours, "eager", eager, jaccard=overlap)]


def training(bench: Bench) -> list[dict]:
    runs = {size: bench.train(size) for size in (SMALL, MEDIUM, LARGE)}
    wafers = [wafer.take(wafer.passed) for wafer in bench.lot(MEDIUM, "TRAIN")]
    inputs = np.concatenate([z_scores(wafer, np.arange(len(wafer)))[0].T for wafer in wafers])
    brief = {phase: replace(getattr(PAPER, phase), epochs=_TIMED_EPOCHS) for phase in ("autoencoder", "denoiser")}
    preset, cpu = replace(PAPER, **brief), Hardware(torch.device("cpu"))

    def fit_networks() -> None:
        latents = infer(fit_autoencoder(inputs, preset, cpu)[0].encoder, inputs)
        places = np.concatenate(list(map(coordinates, wafers)))
        fit_diffusion("denoiser", build_diffusion(preset), [latents, places], preset, cpu)

    epoch = seconds(fit_networks, 2) / _TIMED_EPOCHS
    peers = {MEDIUM: ("paper's recipe, extrapolated", epoch * PAPER.denoiser.epochs)}
    return [
        row(f"`train`, {bench.training_lot(size)}", run.seconds, *peers.get(size, ()), peak_mib=run.peak_mib)
        for size, run in runs.items()
    ]
