"""What the pages call each outcome of a die, and its colour on maps and bars."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

RULES = {"dynamic_pat": "Dynamic PAT", "static_pat": "Static PAT", "nnr": "NNR", "gdbn": "GDBN", "zpat": "Z-PAT"}


class Style(NamedTuple):
    label: str
    colour: str
    group: str
    """Its column in the list of lots."""


STYLES = {
    "shipping": Style("Shipping", "#bee1d2", "Shipping"),
    "released": Style("Shipping, released", "#0072b2", "Shipping"),
    "untested": Style("Shipping, not tested", "#009e73", "Shipping"),
    "tester": Style("Tester fails", "#464646", "Tester"),
    "model": Style("Screened by model", "#d55e00", "Model"),
    **{name: Style(f"Screened by {label}", "#e69f00", "Rules") for name, label in RULES.items()},
    "unscored": Style("Unscored", "#f0e442", "Unscored"),
    "screened_before": Style("Screened before", "#7a5195", "Held back"),
    "in_doubt": Style("In doubt", "#a893c9", "Held back"),
    "earlier": Style("Rejected earlier", "#8c6d31", "Held back"),
    "on_hold": Style("On hold", "#b9cbe0", "On hold"),
    "scrapped": Style("Scrapped", "#cc79a7", "Scrapped"),
    "withdrawn": Style("Withdrawn", "#dfe4e9", "Withdrawn"),
}
GROUP_COLOURS = {style.group: style.colour for style in reversed(STYLES.values())}


def in_order(counts: Mapping[str, int]) -> list[tuple[Style, int]]:
    return [(STYLES[name], counts[name]) for name in sorted(counts, key=list(STYLES).index)]


def by_group(counts: Mapping[str, int]) -> Counter[str]:
    groups = Counter[str]()
    for style, count in in_order(counts):
        groups[style.group] += count
    return groups


def groups_among(lots: list[Mapping[str, int]]) -> list[str]:
    """The columns that a list of these lots needs."""
    return list(by_group(dict.fromkeys(("shipping", "tester", "model", *(name for lot in lots for name in lot)), 0)))
