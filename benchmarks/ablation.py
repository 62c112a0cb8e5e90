"""What each kind of evidence and each part of the networks adds to the default detector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.datasets import ESCAPES, Split, folds
from benchmarks.detection import UNSCORED, figures, pooled, trained
from benchmarks.diffusion_peers import MlpDenoiser
from benchmarks.records import Records, markdown, options
from waferscreen_model.detector.evidence import Kind
from waferscreen_model.detector.graphs import coordinates
from waferscreen_model.detector.ranking import Surprise, fit_ranking
from waferscreen_model.networks.diffusion import DiffusionScore
from waferscreen_model.scoring.model import Model
from waferscreen_model.training.optimizer import Hardware, infer
from waferscreen_model.training.presets import DEFAULT
from waferscreen_model.training.shape_networks import build_diffusion, fit_diffusion
from waferscreen_model.training.size_networks import LARGEST_SHARE
from waferscreen_model.wafer import Floats, Indices, Mask, Wafer

# With the default's 8 positions, a patch of 8 is a single token.
SIZES = {f"depth {depth}": {"depth": depth} for depth in (1, 2)} | {f"patch {p}": {"patch": p} for p in (2, 8)}
SIZES["timesteps 150 and 250"] = {"timesteps": (150, 250)}
NETWORKS = (*SIZES, "no die embedding", "MLP denoiser")


@dataclass(frozen=True, eq=False)
class Seen:
    """What the default model saw of some wafers' scored dies."""

    dies: Indices
    wafer: Indices
    gross: Mask
    framed: Floats
    places: Floats
    size_latents: Floats
    energy: Floats
    surprise: Surprise

    @classmethod
    def of(cls, model: Model, wafers: Sequence[Wafer]) -> "Seen":
        detector, scored, parts = model.detector, [model.examine(wafer).scored for wafer in wafers], []
        for index, start in enumerate(np.cumsum([0, *map(len, wafers)])[:-1]):
            seen, residuals = scored[index].observation, detector.residuals
            widening = seen.adapted.marginal_widening
            sized = residuals.sizes.measure(
                seen.normalized, widening, residuals.scaling, detector.groups.marginal_weights
            )
            shape = seen.framed, coordinates(seen.normalized.dies)
            size = detector.graphs("size_encoder")(sized.softened), sized.energy
            parts.append((seen.rows + start, np.full(len(seen.rows), index), seen.gross, *shape, *size))
        surprise = {kind: np.concatenate([one.surprise[kind] for one in scored]) for kind in scored[0].surprise}
        return cls(*map(np.concatenate, zip(*parts, strict=True)), surprise)

    def by_wafer(self, chosen: Mask | bool = True) -> list[Indices]:
        return [dies for at in np.unique(self.wafer) if len(dies := np.flatnonzero((self.wafer == at) & chosen))]

    def with_evidence(self, kind: Kind, own: Floats, train: "Seen", healthy: Floats, ranked: Mask) -> Surprise:
        """The surprise with one kind's evidence replaced, and ranked by the training dies marked `ranked`."""
        ranking = fit_ranking(kind, healthy, train.by_wafer(ranked & ~train.gross))
        matched = [ranking.matched(own[dies], np.flatnonzero(~self.gross[dies])) for dies in self.by_wafer()]
        return {**self.surprise, kind: ranking.surprise(np.concatenate(matched))}


def _figures(model: Model, split: Split, test: Seen, surprise: Surprise) -> dict:
    weights = {kind: model.manifest.weights[kind] for kind in surprise}
    combiner = replace(model.detector.combiner, weights=weights)
    wafers = (
        ({kind: values[dies] for kind, values in surprise.items()}, np.flatnonzero(~test.gross[dies]))
        for dies in test.by_wafer()
    )
    score = np.concatenate([combiner.score(own, own, bulk) for own, bulk in wafers])
    scores = np.full(len(split.kinds), UNSCORED)
    scores[test.dies] = np.where(test.gross, model.detector.calibration.above_all(score), score)
    return figures(split, scores)


def _evidence_variants(train: Seen, test: Seen, _: int) -> Iterator[tuple[str, Surprise]]:
    yield "everything", test.surprise
    for left_out in test.surprise:
        yield f"without {left_out}", {kind: values for kind, values in test.surprise.items() if kind != left_out}
    dits = (Kind.SIZE, Kind.DIFFUSION)
    yield "without both DiTs", {kind: values for kind, values in test.surprise.items() if kind not in dits}
    yield "the two DiTs alone", {kind: test.surprise[kind] for kind in dits}
    variance = np.square(train.size_latents[train.energy <= np.quantile(train.energy, 1 - LARGEST_SHARE)]).mean(axis=0)

    def gaussian_size(seen: Seen) -> Floats:
        return seen.energy - np.square(seen.size_latents) @ (variance / (variance + 1))

    for name, kind, evidence in (
        ("plain distance for the size DiT", Kind.SIZE, lambda seen: seen.energy),
        ("Gaussian for the size DiT", Kind.SIZE, gaussian_size),
        ("Gaussian for the shape DiT", Kind.DIFFUSION, lambda seen: np.square(seen.framed).sum(axis=1)),
    ):
        yield name, test.with_evidence(kind, evidence(test), train, evidence(train), ~train.gross)


def _network_variants(train: Seen, test: Seen, seed: int) -> Iterator[tuple[str, Surprise]]:
    """Retrain the shape DiT alone, on four fifths of the training dies, and rank by the rest."""
    learn = np.random.default_rng(seed).random(len(train.dies)) < 0.8
    data = [train.framed[learn], train.places[learn]]
    for variant in NETWORKS:
        torch.manual_seed(seed)
        preset = replace(DEFAULT, **SIZES.get(variant, {}))
        diffusion = build_diffusion(preset)
        diffusion.tokenizer.die_embedding.subdue(torch.from_numpy(train.places))
        if variant == "no die embedding":
            diffusion.tokenizer.die_embedding = None
        if variant == "MLP denoiser":
            diffusion.denoiser = MlpDenoiser(preset.latent, width=64)
        fit_diffusion(variant, diffusion, data, preset, Hardware(torch.device("cpu")))
        score = DiffusionScore(diffusion, preset.timesteps, noisy=False)
        own, healthy = (infer(score, seen.framed, seen.places) for seen in (test, train))
        yield variant, test.with_evidence(Kind.DIFFUSION, own, train, healthy, ~learn)


def measure(work: Path, part: str, name: str, seed: int) -> list[dict]:
    splits, by_fold = folds(name, seed), []
    for fold, split in splits.items():
        model = trained(work, "default", fold, seed, split)
        train, test = Seen.of(model, split.train), Seen.of(model, split.test)
        variants = (_evidence_variants if part == "evidence" else _network_variants)(train, test, seed)
        by_fold.append({variant: _figures(model, split, test, surprise) for variant, surprise in variants})
    return [{"variant": one} | pooled(splits.values(), (rows[one] for rows in by_fold)) for one in by_fold[0]]


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="for the kinds of evidence")
    parser.add_argument("--network-seeds", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    records = Records(arguments.work / "ablation.jsonl")
    plans = {
        "evidence": (arguments.seeds, (*ESCAPES, "planted", "simulated", "simulator", "curved")),
        "networks": (arguments.network_seeds, ("curved",)),
    }
    for part, (seeds, names) in plans.items():
        for name in names:
            for seed in range(seeds):
                records.measure(partial(measure, arguments.work, part, name, seed), part=part, set=name, seed=seed)
    for part, rows in records.table().replace({"set": dict.fromkeys(ESCAPES, "escapes")}).groupby("part"):
        for figure in ("recall", "recall at 99%"):
            print(f"\n{part}: {figure}\n{markdown(rows.pivot_table(figure, 'variant', 'set', sort=False))}")


if __name__ == "__main__":
    main()
