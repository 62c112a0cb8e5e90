"""Recognizes what testers log as measurements although it says nothing about the silicon."""

import re
from collections.abc import Sequence

import numpy as np

from waferscreen_model.wafer import ABSENT, Floats, Mask, Spec, Wafer

_WAFERS_LOOKED_AT = 3
_MIN_VALUES = 20

# Matched against a name's words, joined by spaces. A rise time or a settling time is a measurement and stays.
_BY_NAME = {
    "test time": r"test ?(time|duration)|index ?time|^(\w\w )?(elapsed|exec\w*|run|total|probe) ?time|^(time|elapsed)$",
    "date or time": r"\b(date|date ?time|time ?stamp|epoch|(yy)?yymmdd|hhmmss|time ?(of )?day)\b",
    "coordinate": r"\b(x|y|xy) ?coord|\bcoord(inate)? (x|y)\b|^(die|chip|prober?) (x|y|row|col|column)$",
}
# These also name measurements (Id is a drain current), so they count only for whole numbers that have no unit.
_BY_NAME_IF_WHOLE = {
    "date or time": r"\b(year|month|week|day|hour|minute|sot|eot)\b|\bsince\b",
    "checksum": r"\b(crc|check ?sum|chk ?sum|hash|md)\d*\b",
    "site": r"\bsites?\b(?! \d)",
    "bin": r"^(h|s|hw|sw|hard|soft)? ?bin( (no|num|number))?$",
    "identifier": r"\b(uid|ecid|sn)\b|\b(id|serial|lot|wafer|slot)( (id|no|nr|num|number|code))?( \d+( \w+)?)?$",
    "counter": r"touch ?down|\b(device|part|dut|die|unit|retest|insertion) (no|nr|num(ber)?|count(er)?|cnt|index)\b",
}
# A name that ends in a physical unit. Seconds are left out, since clocks count them too.
_UNIT = re.compile(r"[\W_]([fpnuµμmkKM]?(A|V|v|W|Hz|[Oo]hms?|Ω)|[fpnuµμm][asmF]|dBm?|ppm|LSB|%)[)\]]?$")


def bookkeeping(wafers: Sequence[Wafer]) -> dict[str, str]:
    """Test name to the kind of bookkeeping that its name or its values show. The wafers all have the same tests."""
    largest, found = sorted(wafers, key=len)[-_WAFERS_LOOKED_AT:], {}
    whole = np.all([_is_whole(wafer.values) for wafer in largest], axis=0)
    for column, name in enumerate(wafers[0].tests):
        words = words_of(name)
        could_count = whole[column] and not (
            _UNIT.search(name) or _UNIT.match(f"_{wafers[0].specs.get(name, Spec()).unit}")
        )
        patterns = [*_BY_NAME.items(), *(_BY_NAME_IF_WHOLE.items() if could_count else ())]
        kind = next((kind for kind, pattern in patterns if re.search(pattern, words)), "")
        if not kind and could_count:
            kinds = {_kind_by_values(wafer, wafer.values[:, column]) for wafer in largest}
            kind = kinds.pop() if len(kinds) == 1 else ""
        if kind:
            found[name] = kind
    return found


def words_of(name: str) -> str:
    """IDDq is one word, and MicId two."""
    return " ".join(
        re.findall(r"[A-Z]{2,}[a-z](?![a-z])|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", re.sub(r"^\d+:", "", name))
    ).lower()


def _is_whole(values: Floats) -> Mask:
    """Within rounding: testers log the year as 2025.0001."""
    with np.errstate(invalid="ignore"):
        return np.asarray(~(np.abs(values - np.round(values)) > 2e-7 * np.abs(values)).any(axis=0))


def _kind_by_values(wafer: Wafer, results: Floats) -> str:
    present = np.isfinite(results)
    values = np.round(results[present].astype(np.float64))
    distinct = np.unique(values)
    if len(values) < _MIN_VALUES or len(distinct) < 2:
        return ""
    for kind, own in (("coordinate", wafer.die_x), ("coordinate", wafer.die_y), ("site", wafer.site)):
        if own[0] != ABSENT and min(np.ptp(values - own[present]), np.ptp(values + own[present])) == 0:
            return kind
    # Measurements this close together would repeat themselves; a count never does.
    if len(distinct) == len(values) and len(values) ** 2 > 30 * np.ptp(values):
        return "counter"
    # A clock or a touchdown count follows the prober from row to row more closely than any process gradient does.
    axes = [axis[present] for axis in (wafer.die_x, wafer.die_y) if wafer.located.all() and np.ptp(axis[present]) > 0]
    return "counter" if any(abs(np.corrcoef(values, axis)[0, 1]) > 0.99 for axis in axes) else ""
