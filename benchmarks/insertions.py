"""What the earlier insertion adds: hot after cold, beside hot alone and PAT on the hot-minus-cold differences."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.datasets import Split
from benchmarks.detection import UNSCORED
from benchmarks.new_lots import YIELDS, soc
from benchmarks.records import Records, markdown, options
from waferscreen.attempts.history import History
from waferscreen.attempts.log import AttemptLog
from waferscreen.screening.insertions import Earlier, EarlierWafer, joined_to
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.retests import screen_history
from waferscreen_model.bundle.manifest import ChoiceOfTests
from waferscreen_model.evaluation.rule_scores import dynamic_pat_scores
from waferscreen_model.scoring.model import Model
from waferscreen_model.simulate import DEFAULT_KINDS, Fab
from waferscreen_model.training.trainer import TrainingOptions, train
from waferscreen_model.wafer import Doubles, Mask, Wafer

DETECTORS = {"hot after cold": ("cold",), "hot alone": (), "PAT on differences": None}
_PROGRAMS, _BLOCKS = 11, 18
_SPECK_RATE, _SPECK_SIGMAS = 0.005, 8


@dataclass(frozen=True, eq=False)
class Pair:
    """The same wafers and dies, in the same order."""

    cold: Split
    hot: Split

    @property
    def counted(self) -> Mask:
        """The dies that the tester passed both times."""
        return np.concatenate([a.passed & b.passed for a, b in zip(self.cold.test, self.hot.test, strict=True)])


def simulated(seed: int) -> Pair:
    """Six healthy lots of two wafers train, and four lots of three with 4% defects are scored."""
    fab, kinds = Fab(tests=_PROGRAMS * _BLOCKS, seed=seed), (*DEFAULT_KINDS, "drift", "block")
    names = tuple(f"{1000 + test}:{name.partition('__')[0]}_{test % _BLOCKS}" for test, name in enumerate(fab.names))
    rng = np.random.default_rng(seed)

    def as_probed(wafer: Wafer) -> Wafer:
        """Its tests are named by pin. A speck on a needle raises that pin's contact test, and one more."""
        dies, values = np.flatnonzero(rng.random(len(wafer)) < _SPECK_RATE), wafer.values.copy(order="F")
        tests = rng.integers(_BLOCKS, size=len(dies)) + np.array([[0], [len(names) - _BLOCKS]])
        values[dies, tests] += rng.exponential(_SPECK_SIGMAS, len(dies)) * values[wafer.passed].std(axis=0)[tests]
        return replace(wafer, tests=names, values=values, specs={})

    def split(hot: bool) -> Split:
        healthy = [wafer for number in range(6) for wafer in fab.lot(f"T{number}", 2, hot=hot).wafers]
        lots = [fab.lot(f"N{number}", 3, defect_rate=0.04, kinds=kinds, hot=hot) for number in range(4)]
        wafers = [wafer for lot in lots for wafer in lot.wafers]
        found = {(one.lot_key, one.wf_key, one.row): one.kind for lot in lots for one in lot.defects}
        labels = [found.get((wafer.lot_key, wafer.wf_key, row), "") for wafer in wafers for row in range(len(wafer))]
        return Split(list(map(as_probed, healthy)), list(map(as_probed, wafers)), np.array(labels, object))

    return Pair(split(hot=False), split(hot=True))


def measure(work: Path, name: str, detector: str, seed: int) -> list[dict]:
    pair = Pair(*(soc(work, one, "train") for one in ("cold", "hot"))) if name == "soc" else simulated(100 + seed)
    pairs, after = list(zip(pair.cold.test, pair.hot.test, strict=True)), DETECTORS[detector]
    if after is None:
        changes = (replace(hot, values=hot.values - cold.values) for cold, hot in pairs)
        return [recalls(pair, np.concatenate(list(map(dynamic_pat_scores, changes))))]
    model = trained(work / "models" / f"insertions-{name}-{len(after)}-{seed}", pair, after, seed)
    results = [
        screen_history(model, Recipe(), History.of(AttemptLog.of(hot)), insertions=_earlier(cold))
        for cold, hot in pairs
    ]
    scores = np.nan_to_num(np.concatenate([result.scores.score for result in results]), nan=UNSCORED)
    lot, healthy = np.concatenate([[hot.lot_key] * len(hot) for _, hot in pairs]), pair.counted & ~pair.hot.defective
    losses = [np.mean(scores[healthy & (lot == key)] > model.threshold()) for key in np.unique(lot)]
    held = np.mean([bool(result.holds) for result in results])
    return [recalls(pair, scores) | {"least loss": min(losses), "most loss": max(losses), "wafers held": held}]


def trained(folder: Path, pair: Pair, after: tuple[str, ...], seed: int) -> Model:
    if not (folder / "manifest.json").exists():
        wafers = [
            joined_to(hot, dict.fromkeys(after, cold))
            for cold, hot in zip(pair.cold.train, pair.hot.train, strict=True)
        ]
        train(wafers, folder, TrainingOptions("hot", seed=seed, tests=ChoiceOfTests(after=after)))
    return Model.load(folder)


def recalls(pair: Pair, scores: Doubles) -> dict[str, float]:
    kinds, scores = pair.hot.kinds[pair.counted], scores[pair.counted]
    groups = {"all": kinds != ""} | {kind: kinds == kind for kind in sorted(set(kinds) - {""})}
    return {
        f"{kind} at {target:.0%}": np.mean(scores[dies] > np.quantile(scores[kinds == ""], target))
        for kind, dies in groups.items()
        for target in YIELDS
    }


def _earlier(cold: Wafer) -> list[Earlier]:
    return [Earlier("cold", [EarlierWafer.by_tester(cold)])]


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--sets", nargs="*", default=["simulator", "soc"], choices=["simulator", "soc"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    records = Records(arguments.work / "insertions.jsonl")
    for name in arguments.sets:
        for seed in range(arguments.seeds):
            for detector in DETECTORS:
                work = partial(measure, arguments.work, name, detector, seed)
                records.measure(work, set=name, detector=detector, seed=seed)
    for name, rows in records.table().drop(columns="seed").groupby("set"):
        print(f"\n{name}\n{markdown(rows.groupby('detector', sort=False).mean(numeric_only=True).T.dropna(how='all'))}")


if __name__ == "__main__":
    main()
