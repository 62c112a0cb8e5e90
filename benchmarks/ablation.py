"""What each kind of evidence and each part of the networks adds to the default detector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from waferscreen_model.training.phases import Hardware, build_diffusion, fit_diffusion, infer

from benchmarks.datasets import SPLITS, Split
from benchmarks.detection import UNSCORED, trained
from benchmarks.diffusion_peers import MlpDenoiser
from benchmarks.records import Records, markdown, options
from waferscreen_model.detector.evidence import Kind
from waferscreen_model.detector.latent import coordinates
from waferscreen_model.detector.ranking import Ranking, combine
from waferscreen_model.evaluation.metrics import ranking_figures
from waferscreen_model.scoring.model import Model
from waferscreen_model.training.presets import DEFAULT
from waferscreen_model.wafer import Doubles, Floats, Indices, Wafer

# With the default's 8 positions, a patch of 8 is a single token.
SIZES = {f"depth {depth}": {"depth": depth} for depth in (1, 2, 3, 4)} | {f"patch {p}": {"patch": p} for p in (4, 8)}
NETWORKS = (*SIZES, "no die embedding", "no autoencoder", "MLP denoiser")


@dataclass(frozen=True, eq=False)
class Seen:
    """What the default model saw of some wafers' scored dies."""

    dies: Indices
    raw: Floats
    framed: Floats
    places: Floats
    surprise: dict[Kind, Doubles]

    @classmethod
    def of(cls, model: Model, wafers: Sequence[Wafer]) -> "Seen":
        found, starts = [model.examine(wafer).findings for wafer in wafers], np.cumsum([0, *map(len, wafers)])
        parts = [
            (f.rows + start, f.normalized.bounded.T, f.framed, coordinates(f.normalized.dies))
            for f, start in zip(found, starts, strict=False)
        ]
        evidence = {kind: np.concatenate([f.evidence[kind] for f in found]) for kind in found[0].evidence}
        return cls(*map(np.concatenate, zip(*parts, strict=True)), model.judge.surprise(evidence))


def _figures(split: Split, test: Seen, variant: str, surprise: dict[Kind, Doubles]) -> dict:
    scores = np.full(len(split.kinds), UNSCORED)
    scores[test.dies] = combine(surprise, DEFAULT.weights)
    return {"variant": variant, **ranking_figures(scores, split.defective)}


def _evidence_variants(train: Seen, test: Seen) -> Iterator[tuple[str, dict[Kind, Doubles]]]:
    yield "everything", test.surprise
    for left_out in test.surprise:
        yield f"without {left_out}", {kind: values for kind, values in test.surprise.items() if kind != left_out}
    gaussian = Ranking.fit(np.square(train.framed).sum(axis=1)).surprise(np.square(test.framed).sum(axis=1))
    yield "Gaussian for the DiT", test.surprise | {Kind.DIFFUSION: gaussian}


def _network_variant(variant: str, train: Seen, test: Seen, seed: int) -> dict[Kind, Doubles]:
    """Retrain the denoiser alone, on four fifths of the training dies, and rank by the rest."""
    torch.manual_seed(seed)
    preset, inputs = replace(DEFAULT, **SIZES.get(variant, {})), (train.framed, test.framed)
    if variant == "no autoencoder":  # as many tokens, of wider channels
        channels = 2 * -(-train.raw.shape[1] // (2 * DEFAULT.latent // DEFAULT.channels))
        preset, inputs = replace(preset, latent=train.raw.shape[1], channels=channels), (train.raw, test.raw)
    diffusion = build_diffusion(preset, train.places)
    if variant == "no die embedding":
        diffusion.tokenizer.die_embedding = None
    if variant == "MLP denoiser":
        diffusion.denoiser = MlpDenoiser(preset.latent, width=64)
    learn = np.random.default_rng(seed).random(len(train.dies)) < 0.8
    score, _ = fit_diffusion(diffusion, inputs[0][learn], train.places[learn], preset, Hardware(torch.device("cpu")))
    ranking = Ranking.fit(infer(score, inputs[0][~learn], train.places[~learn]))
    return test.surprise | {Kind.DIFFUSION: ranking.surprise(infer(score, inputs[1], test.places))}


def measure(work: Path, part: str, name: str, seed: int) -> list[dict]:
    split = SPLITS[name](seed)
    model = trained(work, "default", name, seed, split)
    train, test = Seen.of(model, split.train), Seen.of(model, split.test)
    if part == "evidence":
        return [_figures(split, test, *variant) for variant in _evidence_variants(train, test)]
    return [_figures(split, test, variant, _network_variant(variant, train, test, seed)) for variant in NETWORKS]


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="for the kinds of evidence")
    parser.add_argument("--network-seeds", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    records = Records(arguments.work / "ablation.jsonl")
    plans = {
        "evidence": (arguments.seeds, ("planted", "simulated", "htp", "ucr_wafer", "secom", "simulator", "curved")),
        "networks": (arguments.network_seeds, ("simulated", "curved")),
    }
    for part, (seeds, names) in plans.items():
        for name in names:
            for seed in range(seeds):
                records.measure(partial(measure, arguments.work, part, name, seed), part=part, set=name, seed=seed)
    for part, rows in records.table().groupby("part"):
        for figure in ("recall", "aucpr"):
            print(f"\n{part}: {figure}\n{markdown(rows.pivot_table(figure, 'variant', 'set', sort=False))}")


if __name__ == "__main__":
    main()
