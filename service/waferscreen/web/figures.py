"""How the pages write numbers and times."""

import math
from datetime import UTC, datetime

NOTHING = "\N{EN DASH}"

_BASE_UNITS = frozenset({"A", "V", "W", "F", "H", "S", "s", "Hz", "Ohm", "ohm", "\N{GREEK CAPITAL LETTER OMEGA}"})
_PREFIXES = {-15: "f", -12: "p", -9: "n", -6: "\N{MICRO SIGN}", -3: "m", 0: "", 3: "k", 6: "M", 9: "G"}


def share(part: float | None, whole: float = 1) -> str:
    """A small loss does not read as none, nor a yield with a loss as 100%."""
    if part is None or not whole:
        return NOTHING
    gap = min(part / whole, 1 - part / whole)
    decimals = max(1, min(4, math.ceil(-math.log10(gap)) - 2)) if gap > 0 else 1
    return f"{part / whole:.{decimals}%}"


def figure(value: float | None, form: str) -> str:
    return NOTHING if value is None else format(value, form)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def handy_unit(measured: float | None, expected: float | None, unit: str) -> tuple[float, str]:
    """How many of `unit` it is, and its name. A die's table and its chart both ask here."""
    size = max(abs(measured or 0), abs(expected or 0))
    power = 3 * math.floor(math.log10(size) / 3) if size and unit in _BASE_UNITS else 0
    return (10.0**power, _PREFIXES[power] + unit) if power in _PREFIXES else (1.0, unit)


def side_by_side(measured: float | None, expected: float | None, unit: str) -> tuple[str, str, str]:
    """Both in one handy unit, with as many digits as it takes to tell them apart, up to what a float32 holds."""
    size, digits = max(abs(measured or 0), abs(expected or 0)), 4
    if measured is not None and expected is not None and measured != expected:
        digits = max(4, min(7, math.ceil(math.log10(size / abs(measured - expected))) + 2))
    factor, name = handy_unit(measured, expected, unit)
    one, other = (figure(value and value / factor, f".{digits}g") for value in (measured, expected))
    return one, other, name


def time(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M}"
