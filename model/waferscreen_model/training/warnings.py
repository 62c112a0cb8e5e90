"""What an engineer should know about the tests and dies that a model was trained on."""

from collections.abc import Iterator, Sequence

import numpy as np

from waferscreen_model.bundle.manifest import GrossSummary
from waferscreen_model.detector.calibration import expected_loss
from waferscreen_model.errors import InputError
from waferscreen_model.training.dataset import Dataset
from waferscreen_model.wafer import Doubles

_NAMED = 3
_FLOAT_STEPS = 4


def check_variation(data: Dataset) -> None:
    low, high = _range(data)
    if data.wafers and not (high > low).any():
        raise InputError(
            f"No test varies: each of the {len(data.tests):,} reads the same on every die, so there is nothing to "
            "learn. Check that the files hold measured values and not only verdicts."
        )


def training_warnings(data: Dataset, gross: GrossSummary, target_yield: float) -> Iterator[str]:
    budget, loss = 1 - target_yield, expected_loss(target_yield, gross.share)
    if loss > budget:
        tests = [f"{test} ({dies:,})" for test, dies in gross.tests.items()]
        where = f", on {_some(tests)}" if tests else ""
        yield (
            f"{gross.dies:,} training dies ({gross.share:.2%}) are gross outliers{where}. "
            f"Such dies are screened at any yield, so expect to lose {loss:.2%}, not {budget:.2%}. "
            "If such readings are healthy, leave their tests out with --exclude."
        )
    lots = [wafer.lot_key for wafer in data.wafers if wafer.wf_key or wafer.located.any()]
    if len(lots) == len(set(lots)) > 1:
        yield (
            f"Each wafer has a lot of its own ({_some(lots)}). If the tester adds a time or the wafer's number to the "
            "lot, extract the lot with --id-pattern, and with id_patterns in the recipe. Otherwise the yield is "
            "calibrated on too few real lots, and a reprobe is taken for a new wafer."
        )
    low, high = _range(data)
    size = np.maximum(np.abs(low), np.abs(high))
    step = np.spacing(size.astype(np.float32))
    unresolved = np.flatnonzero((high - low <= _FLOAT_STEPS * step) & (size > 0) & ((high > low) | (step >= 1)))
    if len(unresolved):
        named = [
            f"{data.tests[test]} (steps of {step[test]:.3g})" for test in unresolved[np.argsort(-size[unresolved])]
        ]
        yield (
            f"Results are kept as float32, to seven digits, and that is too few to show how these tests vary: "
            f"{_some(named)}. If they are measurements, log their difference from the nominal value."
        )


def _range(data: Dataset) -> tuple[Doubles, Doubles]:
    lows, highs = ([end.reduce(wafer.values, axis=0) for wafer in data.wafers] for end in (np.fmin, np.fmax))
    low, high = np.fmin.reduce(lows, initial=np.inf), np.fmax.reduce(highs, initial=-np.inf)
    return np.asarray(low, np.float64).clip(-1e38, 1e38), np.asarray(high, np.float64).clip(-1e38, 1e38)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")
