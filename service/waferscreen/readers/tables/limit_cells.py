"""Limits as testers write them, such as `800.0nA` or `<2.300`, brought to the unit of the results."""

import math
import re
from collections.abc import Iterable

from waferscreen.readers.tables.lines import is_number
from waferscreen_model.units import PREFIXES, conversion
from waferscreen_model.wafer import Spec

_PREFIX = f"[{''.join(PREFIXES)}]"
_UNIT = re.compile(rf"{_PREFIX}?((?i:[VAFHWS]|Hz|ohms?|sec)|[ΩΩR])|dB\w?|%|°C|LSB")
_LIMIT = re.compile(r"[<>≤≥=\s]*([-+]?[\d.,]+(?:[eE][-+]?\d+)?)\s*(\D*)")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")


def is_unit(text: str) -> bool:
    return bool(_UNIT.fullmatch(text))


def read_spec(name: str, unit: str, limits: tuple[str, str], results: Iterable[str], has_points: bool) -> Spec:
    """`results` are those of the first dies, and `has_points` says that they have decimal points."""
    written = [_written(text, has_points) for text in limits]
    if not unit and (own := next((own for _, own in written if own), "")):
        bracketed = re.search(r"[(\[](.+)[)\]]$", name)
        unit = bracketed[1] if bracketed and is_unit(bracketed[1]) else _unit_of_results(own, written, results)
    return Spec(unit, *(_converted(value, own, unit) for value, own in written))


def _written(text: str, has_points: bool) -> tuple[float, str]:
    """The number, NaN if there is none, and its unit."""
    if not (found := _LIMIT.fullmatch(text.replace("\u2212", "-"))):
        return math.nan, ""
    number = found[1]
    if 0 <= number.find(",") < number.find(".") or (has_points and _THOUSANDS.fullmatch(number)):
        number = number.replace(",", "")
    elif "," in number:
        number = number.replace(".", "").replace(",", ".")
    return (float(number), found[2]) if is_number(number) and math.isfinite(float(number)) else (math.nan, "")


def _unit_of_results(own: str, written: list[tuple[float, str]], results: Iterable[str]) -> str:
    """With no row of units: the base unit, unless more of the results are within the limits as those are written."""
    values = [float(text.replace(",", ".")) for text in results if is_number(text)]

    def within(unit: str) -> int:
        low, high = (_converted(*limit, unit) for limit in written)
        return sum(not (value < low or value > high) for value in values)

    prefixed = [unit for _, unit in written if _base(unit) != unit]
    return max([_base(own), *prefixed], key=within)


def _base(unit: str) -> str:
    found = _UNIT.fullmatch(unit)
    return "" if unit in PREFIXES else (found and found[1]) or unit


def _converted(value: float, own: str, unit: str) -> float:
    """NaN for a limit in a unit of another kind."""
    if own in ("", unit):
        return value
    if own in PREFIXES:  # as in 800n
        value, own = value * 10.0 ** PREFIXES[own], _base(unit)
    factor = 1.0 if own == unit else conversion(own, unit) or math.nan
    return float(f"{value * factor:.12g}")
