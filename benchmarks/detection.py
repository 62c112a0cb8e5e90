"""Compares the default detector with the paper's recipe and the peers, on the same splits."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import SETS, Split, folds
from benchmarks.peers import PEERS
from benchmarks.records import Records, markdown, options
from waferscreen_model.evaluation.metrics import ranking_figures
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import Decision, WaferScores
from waferscreen_model.training.presets import PRESETS
from waferscreen_model.training.trainer import TrainingOptions, train
from waferscreen_model.wafer import Doubles, Wafer

UNSCORED = 1e6  # an unscored die does not ship, be it good or bad


def trained(work: Path, preset: str, name: str, seed: int, split: Split) -> Model:
    folder = work / "models" / f"{preset}-{name}-{seed}"
    if not (folder / "manifest.json").exists():
        train(split.train, folder, TrainingOptions(name, preset, seed=seed))
    return Model.load(folder)


def figures(split: Split, scores: Doubles) -> dict[str, float]:
    strict = ranking_figures(scores, split.defective, 0.99)["recall"]
    return ranking_figures(scores, split.defective) | {"recall at 99%": strict}


def pooled(splits: Iterable[Split], rows: Iterable[dict]) -> dict:
    """The folds' figures, each weighed by its number of defects."""
    table, defects = pd.DataFrame(list(rows)), [split.defective.sum() for split in splits]
    return dict(zip(table.columns, np.average(table, axis=0, weights=defects).tolist(), strict=True))


def measure(work: Path, detector: str, name: str, seed: int) -> list[dict]:
    splits = folds(name, seed)
    return [pooled(splits.values(), (_measure_fold(work, detector, *fold, seed) for fold in splits.items()))]


def _measure_fold(work: Path, detector: str, name: str, split: Split, seed: int) -> dict:
    if detector in PEERS:
        return figures(split, PEERS[detector](split, seed))
    model = trained(work, detector, name, seed, split)
    results = [model.score(wafer) for wafer in split.test]
    scores = np.nan_to_num(np.concatenate([result.score for result in results]), nan=UNSCORED)
    row = figures(split, scores) | _as_shipped(split, scores, model.threshold())
    if split.culprits is not None and any(split.culprits):
        row["culprit in top 3"] = _culprit_share(model, split, results)
    if detector == "default" and split.test[0].wf_key:
        row["changed by outliers"] = np.mean([_changed_by_outliers(model, wafer, seed) for wafer in split.test])
    return row


def _as_shipped(split: Split, scores: Doubles, threshold: float) -> dict[str, float]:
    stopped, healthy = scores > threshold, ~split.defective
    wafer = np.repeat(np.arange(len(split.test)), [len(wafer) for wafer in split.test])
    return {
        "shipped recall": stopped[split.defective].mean(),
        "yield loss": stopped[healthy].mean(),
        "worst wafer": pd.Series(stopped[healthy]).groupby(wafer[healthy]).mean().max(),
        "last defect's rank": np.mean(scores >= scores[split.defective].min()),
    }


def _culprit_share(model: Model, split: Split, results: list[WaferScores]) -> float:
    top = np.concatenate([result.top_tests[:, :3] for result in results])
    caught = np.flatnonzero((top[:, 0] >= 0) & (split.culprits != ""))
    return np.mean(
        [
            any(model.tests[test].startswith(f"{split.culprits[die]}__") for test in top[die] if test >= 0)
            for die in caught
        ]
    )


def _changed_by_outliers(model: Model, wafer: Wafer, seed: int) -> float:
    """The share of the other dies' decisions that change when 1% of the dies go wild on a fifth of their tests."""
    rng, values = np.random.default_rng(seed), wafer.values.copy(order="F")
    wild = rng.choice(len(wafer), round(0.01 * len(wafer)), replace=False)
    values[wild] += (rng.random(values[wild].shape) < 0.2) * 100 * np.nanstd(wafer.values, axis=0)
    before, after = (model.score(version).decision for version in (wafer, replace(wafer, values=values)))
    assert (after[wild] == Decision.SCREEN).all()
    return np.delete(before != after, wild).mean()


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--sets", nargs="*", default=list(SETS), choices=SETS)
    parser.add_argument("--detectors", nargs="*", default=[*PRESETS, *PEERS], choices=[*PRESETS, *PEERS])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    records = Records(arguments.work / "detection.jsonl")
    for seed in range(arguments.seeds):
        for name in arguments.sets:
            for detector in arguments.detectors:
                work = partial(measure, arguments.work, detector, name, seed)
                records.measure(work, set=name, detector=detector, seed=seed)
    table = records.table()
    for figure in ("recall", "recall at 99%", "aucpr", "auroc"):
        print(f"\n{figure}\n{markdown(table.pivot_table(figure, 'detector', 'set', sort=False))}")
    print(f"\nseeds\n{markdown(table.pivot_table('seed', 'detector', 'set', aggfunc='count', sort=False))}")
    own = table[table["detector"] == "default"].drop(columns=["detector", "seed"])
    print(f"\ndefault\n{markdown(own.groupby('set', sort=False).mean())}")


if __name__ == "__main__":
    main()
