"""The yield that healthy dies lose on lots unlike training's, and how many of their wafers are held."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import SPLITS, Split, real_wafer, sample_data
from benchmarks.detection import trained
from benchmarks.peers import PEERS
from benchmarks.records import Records, markdown, options
from waferscreen.readers.reading import read
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.screen import screen
from waferscreen_model.wafer import Wafer

YIELDS = (0.95, 0.99)
CASES = ("soc hot, one lot", "soc cold, six lots", "simulated, one lot", "a530, one wafer")
_PEERS = ("KNN", "Mahalanobis", "Dynamic PAT")


def soc(work: Path, insertion: str, part: str) -> Split:
    folder, keys = work / "soc", ["lot_key", "wf_key", "die_x", "die_y"]
    if not (folder / "defects.csv").exists():
        subprocess.run([sys.executable, sample_data() / "soc.py", folder], check=True)
    train, test = (list(read([folder / f"{insertion}_{name}.parquet"])) for name in (part, "test"))
    dies = pd.concat(pd.DataFrame({key: getattr(wafer, key) for key in keys}) for wafer in test)
    truth = dies.merge(pd.read_csv(folder / "defects.csv", dtype={"wf_key": str}), on=keys, how="left")
    return Split(train, test, truth["kind"].fillna("").to_numpy(object))


def _healthy(train: list[Wafer], test: list[Wafer]) -> Split:
    return Split(train, test, np.full(sum(map(len, test)), "", object))


def split_of(work: Path, case: str) -> Split:
    if case.startswith("soc"):
        return soc(work, "hot", "one_lot") if "hot" in case else soc(work, "cold", "train")
    if case.startswith("a530"):
        return _healthy([real_wafer("a530_wafer2")], [real_wafer("a530_wafer3")])
    wafers = SPLITS["simulated"](0).train
    return _healthy(
        *([one for one in wafers if (one.lot_key == wafers[0].lot_key) == first] for first in (True, False))
    )


def _rows(split: Split, scored: np.ndarray, stopped: dict[float, np.ndarray]) -> list[dict]:
    lot = np.repeat([wafer.lot_key for wafer in split.test], [len(wafer) for wafer in split.test])
    return [
        {"lot": key} | {f"loss at {y:.0%}": stopped[y][scored & ~split.defective & (lot == key)].mean() for y in YIELDS}
        for key in np.unique(lot).tolist()
    ]


def measure(work: Path, case: str, seed: int) -> list[dict]:
    split = split_of(work, case)
    model = trained(work, "default", case.replace(" ", "").replace(",", "_"), seed, split)
    results = [screen(model, Recipe(sampled_testing="good"), wafer) for wafer in split.test]
    scores, interval = np.concatenate([result.scores.score for result in results]), model.manifest.calibration
    rows = _rows(split, np.isfinite(scores), {target: scores > model.threshold(target) for target in YIELDS})
    for row in rows:
        row["inside the interval"] = float(interval.yield_low <= 1 - row["loss at 95%"] <= interval.yield_high)
        row["held"] = np.mean([bool(result.holds) for result in results if result.dies.lot_key == row["lot"]])
    return rows


def measure_peer(work: Path, case: str, peer: str) -> list[dict]:
    """Its threshold comes from a fifth of each training wafer's dies, which it is not fitted on."""
    split, rng = split_of(work, case), np.random.default_rng(0)

    def usable(wafer: Wafer) -> np.ndarray:
        return wafer.passed & ~np.isnan(wafer.values).all(axis=1)

    apart = [(wafer.take(usable(wafer)), rng.random(usable(wafer).sum()) < 0.2) for wafer in split.train]
    train, held_out = ([wafer.take(dies == side) for wafer, dies in apart] for side in (False, True))
    test = [wafer.take(usable(wafer)) for wafer in split.test]
    calibration, found = np.split(PEERS[peer](_healthy(train, held_out + test), 0), [sum(map(len, held_out))])
    scored, scores = np.concatenate(list(map(usable, split.test))), np.zeros(len(split.kinds))
    scores[scored] = found
    return _rows(split, scored, {target: scores > np.quantile(calibration, target) for target in YIELDS})


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    records = Records(arguments.work / "new_lots.jsonl")
    for case in CASES:
        for seed in range(arguments.seeds):
            records.measure(partial(measure, arguments.work, case, seed), case=case, detector="default", seed=seed)
        for peer in _PEERS:
            records.measure(partial(measure_peer, arguments.work, case, peer), case=case, detector=peer, seed=0)
    by_lot = records.table().drop(columns="seed").groupby(["case", "detector", "lot"], sort=False).mean()
    figures = {f"loss at {y:.0%}": ["min", "mean", "max"] for y in YIELDS} | {
        "inside the interval": "mean",
        "held": "mean",
    }
    print(markdown(100 * by_lot.groupby(["case", "detector"], sort=False).agg(figures)))


if __name__ == "__main__":
    main()
