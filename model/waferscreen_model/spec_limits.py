"""Compares the specification limits of wafers, so that a test program cannot widen them unnoticed."""

import math
from collections.abc import Iterable, Mapping

from waferscreen_model.wafer import Spec, Wafer

Bounds = tuple[float | None, float | None]
"""Low and high. None is no limit."""

_ROUNDING = 1e-6  # The same limit comes as float32 from STDF and as decimals from a table.


def widest_limits(wafers: Iterable[Wafer]) -> dict[str, Bounds]:
    widest: dict[str, tuple[float, float]] = {}
    for wafer in wafers:
        for test, (low, high) in _stated(wafer).items():
            least, most = widest.get(test, (low, high))
            widest[test] = min(least, low), max(most, high)
    return {test: (_finite(low), _finite(high)) for test, (low, high) in widest.items()}


def widened_tests(wafer: Wafer, usual: Mapping[str, Bounds]) -> tuple[str, ...]:
    """The tests that have lost a limit, or whose limits let more pass."""
    stated = _stated(wafer) if usual else {}
    return tuple(
        test
        for test, (low, high) in usual.items()
        if test in stated
        and (
            (low is not None and stated[test][0] < low - _ROUNDING * abs(low))
            or (high is not None and stated[test][1] > high + _ROUNDING * abs(high))
        )
    )


def _stated(wafer: Wafer) -> dict[str, tuple[float, float]]:
    """Nothing for a file with no limits at all, which only leaves them unsaid."""
    ranges = {test: _range(spec) for test, spec in wafer.specs.items()}
    return ranges if set(ranges.values()) - {(-math.inf, math.inf)} else {}


def _range(spec: Spec) -> tuple[float, float]:
    unlimited = spec.low == spec.high == 0  # as some programs log it
    return (
        -math.inf if unlimited or math.isnan(spec.low) else float(spec.low),
        math.inf if unlimited or math.isnan(spec.high) else float(spec.high),
    )


def _finite(limit: float) -> float | None:
    return limit if math.isfinite(limit) else None
