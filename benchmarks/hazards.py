"""Whether plainly bad dies ship: a real wafer's IDDQ outliers, gross outliers, and patterns that a fit could hide."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.datasets import SPLITS, Split, real_wafer
from benchmarks.detection import trained
from benchmarks.peers import PEERS
from benchmarks.records import Records, markdown, options
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.screen import screen
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import Decision
from waferscreen_model.simulate import Fab
from waferscreen_model.wafer import Doubles, Mask, Wafer

_TESTS = 25
_IDDQ_DIES = 39
Pattern = Callable[[Wafer, int, np.random.Generator], tuple[Wafer, Mask]]
"""Spoils one test of a wafer, and says which dies are then bad."""


def _sigma(wafer: Wafer, test: int) -> float:
    return float(np.ptp(np.nanquantile(wafer.values[wafer.passed, test], (0.25, 0.75))) / 1.349)


def _edited(wafer: Wafer, dies: Mask, tests: int | slice, values: np.ndarray | float) -> tuple[Wafer, Mask]:
    edited = wafer.values.copy(order="F")
    edited[dies, tests] = values
    return replace(wafer, values=edited), dies


def _moved(where: Callable[[Wafer, np.random.Generator], Mask], sigmas: float = 8) -> Pattern:
    def pattern(wafer: Wafer, test: int, rng: np.random.Generator) -> tuple[Wafer, Mask]:
        dies = where(wafer, rng)
        return _edited(wafer, dies, test, wafer.values[dies, test] + rng.choice((-1, 1)) * sigmas * _sigma(wafer, test))

    return pattern


def _radius(wafer: Wafer) -> Doubles:
    radius = np.hypot(*((axis - axis.mean()) / axis.std() for axis in (wafer.die_x, wafer.die_y)))
    return radius / radius.max()


def _tilted(wafer: Wafer, test: int, rng: np.random.Generator) -> tuple[Wafer, Mask]:
    angle = rng.uniform(0, 2 * np.pi)
    along = wafer.die_x * np.cos(angle) + wafer.die_y * np.sin(angle)
    sigmas, every = 100 * (along - along.mean()) / np.ptp(along), np.ones(len(wafer), np.bool_)
    return _edited(wafer, every, test, wafer.values[:, test] + sigmas * _sigma(wafer, test))[0], np.abs(sigmas) > 8


def _weak_site(wafer: Wafer, _: int, rng: np.random.Generator) -> tuple[Wafer, Mask]:
    site = wafer.site == rng.choice(wafer.site)
    return replace(
        wafer, passed=wafer.passed & ~(site & (rng.random(len(wafer)) < 0.49)), has_verdict=site | ~site
    ), site


def _stuck(wafer: Wafer, _: int, rng: np.random.Generator) -> tuple[Wafer, Mask]:
    first = rng.choice(np.flatnonzero(wafer.passed)[: len(wafer) // 2])
    dies = (np.arange(len(wafer)) >= first) & (np.arange(len(wafer)) < first + rng.integers(10, 200))
    return _edited(wafer, dies, slice(None), wafer.values[first])


PATTERNS: dict[str, Pattern] = {
    "rim": _moved(lambda wafer, _: _radius(wafer) > 0.88),
    "ring": _moved(lambda wafer, _: np.abs(_radius(wafer) - 0.55) < 0.08),
    "centre": _moved(lambda wafer, _: _radius(wafer) < 0.3),
    "site": _moved(lambda wafer, rng: wafer.site == rng.choice(wafer.site)),
    "a third, on one side": _moved(lambda wafer, _: wafer.die_y > np.quantile(wafer.die_y, 2 / 3)),
    "a third, scattered": _moved(lambda wafer, rng: rng.random(len(wafer)) < 1 / 3),
    "tilt": _tilted,
    "whole wafer by 5 sigma": _moved(lambda wafer, _: np.ones(len(wafer), np.bool_), 5),
    "weak site": _weak_site,
    "stuck tester": _stuck,
    "alarm on 8%": lambda wafer, test, rng: _edited(wafer, rng.random(len(wafer)) < 0.08, test, np.nan),
    "blank on all that pass": lambda wafer, test, _: _edited(wafer, wafer.passed, test, np.nan),
    "no results": lambda wafer, *_: _edited(wafer, wafer.passed, slice(None), np.nan),
}


def _model_and_wafer(work: Path, name: str, seed: int) -> tuple[Model, Wafer]:
    if name == "d10_wafer":
        wafer = real_wafer(name)
        return trained(work, "default", name, seed, Split([wafer], [wafer], np.empty(0, object))), wafer
    split = SPLITS["simulator"](seed)
    healthy = Fab(tests=200, dies=600, seed=100 + seed).lot("NEW", wafers=1, seed=seed).wafers[0]
    return trained(work, "default", "simulator", seed, split), healthy


def patterns(work: Path, name: str, seed: int) -> list[dict]:
    """On how many of the tests most of the bad dies ship, at two yields."""
    (model, wafer), rng, rows = _model_and_wafer(work, name, seed), np.random.default_rng(seed), []
    assert not screen(model, Recipe(), wafer).holds
    varying = [test for test in map(wafer.tests.index, model.tests) if _sigma(wafer, test) > 0]
    tests = rng.choice(varying, _TESTS, replace=False)
    for label, pattern in PATTERNS.items():
        spoiled, row = [pattern(wafer, test, rng) for test in tests], {"pattern": label}
        for target in (0.95, 0.99):
            results = (screen(model, Recipe(target_yield=target, sampled_testing="good"), one) for one, _ in spoiled)
            row[f"ships at {target:.0%}"] = [
                wafer.tests[test]
                for test, result, (one, bad) in zip(tests, results, spoiled, strict=True)
                if not result.holds and result.eligible[bad & one.passed].mean() > 0.5
            ]
        rows.append(row)
    return rows


def iddq(work: Path, seed: int) -> list[dict]:
    """The passing dies of the real wafer with the highest IDDQ delta, under a model trained on that wafer."""
    model, wafer = _model_and_wafer(work, "d10_wafer", seed)
    delta = wafer.values[:, next(at for at, test in enumerate(wafer.tests) if "IDDq_MinMaxDelta" in test)]
    worst, scores = np.argsort(-np.where(wafer.passed, delta, 0))[:_IDDQ_DIES], model.score(wafer)
    leading = [model.tests[test].lower() for test in scores.top_tests[scores.decision == Decision.SCREEN, 0]]
    rows = [
        {"detector": "default"}
        | {
            f"screened at {target:.0%}": np.mean(scores.score[worst] > model.threshold(target))
            for target in (0.95, 0.99)
        }
        | {f"led by {word}": np.mean([word in test for test in leading]) for word in ("cont", "iddq")}
    ]
    passed = wafer.with_tests(model.tests).take(wafer.passed)
    for peer in ("KNN", "Mahalanobis", "Dynamic PAT"):
        score = np.zeros(len(wafer))
        score[wafer.passed] = found = PEERS[peer](Split([passed], [passed], np.empty(0, object)), seed)
        shares = {f"screened at {y:.0%}": np.mean(score[worst] > np.quantile(found, y)) for y in (0.95, 0.99)}
        rows.append({"detector": peer} | shares)
    return rows


def gross(work: Path, seed: int) -> list[dict]:
    """1% of the training dies and of the new ones are 25 to 200 sigmas high on one test; the yield is 99.9%."""
    fab, rng = Fab(tests=200, dies=600, seed=100 + seed), np.random.default_rng(seed)
    train, test = ([one for key in keys for one in fab.lot(key, 4, seed, fail_rate=0).wafers] for keys in ("AB", "CD"))
    column = rng.choice([at for at in range(fab.tests) if _sigma(train[0], at) > 0])
    marked = []
    for wafer in (*train, *test):
        marked.append(dies := rng.random(len(wafer)) < 0.01)
        wafer.values[dies, column] += rng.uniform(25, 200, dies.sum()) * _sigma(wafer, column)
    bad = np.concatenate(marked[len(train) :])
    model = trained(work, "default", "gross", seed, Split(train, test, np.where(bad, "gross", "")))
    screened = np.concatenate([model.score(wafer, 0.999).decision == Decision.SCREEN for wafer in test])
    return [{"outliers screened": screened[bad].mean(), "others screened": screened[~bad].mean()}]


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    work, records = arguments.work, Records(arguments.work / "hazards.jsonl")
    for seed in range(arguments.seeds):
        records.measure(partial(iddq, work, seed), part="iddq", seed=seed)
        records.measure(partial(gross, work, seed), part="gross", seed=seed)
        for name in ("d10_wafer", "simulator"):
            records.measure(partial(patterns, work, name, seed), part="patterns", set=name, seed=seed)
    parts = {
        part: rows.dropna(axis=1, how="all").drop(columns=["part", "seed"])
        for part, rows in records.table().groupby("part")
    }
    print(
        markdown(parts["iddq"].groupby("detector", sort=False).mean()),
        parts["gross"].agg(["min", "mean", "max"]),
        sep="\n\n",
    )
    counts = parts["patterns"].set_index(["pattern", "set"]).map(len).groupby(["pattern", "set"], sort=False).sum()
    print(f"\nOf {_TESTS * arguments.seeds} tests:\n{markdown(counts.unstack())}")


if __name__ == "__main__":
    main()
