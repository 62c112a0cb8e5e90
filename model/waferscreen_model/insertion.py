"""Keeps the data of different devices and test insertions apart."""

import re

from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Setup

# Testers log the chuck's set point or its reading; hot, room and cold probe lie much further apart than this.
_SAME_TEMPERATURE_DEGREES = 10


def check_same_insertion(expected: Setup, found: Setup, subject: str) -> None:
    """Refuse data of another device or test insertion, where both sides say what theirs is."""
    for what, ours, theirs in (
        ("part type", expected.part_type, found.part_type),
        ("insertion", expected.insertion, found.insertion),
        ("temperature", expected.temperature, found.temperature),
    ):
        if ours and theirs and not _agree(what, ours, theirs):
            raise InputError(
                f"{subject} has {what} {theirs!r} where {ours!r} was expected; "
                "each device and test insertion is a product of its own."
            )


def _agree(what: str, ours: str, theirs: str) -> bool:
    first, second = (re.search(r"-?\d+(\.\d+)?", text) for text in (ours, theirs))
    if what == "temperature" and first and second:
        return abs(float(first[0]) - float(second[0])) <= _SAME_TEMPERATURE_DEGREES
    return ours.casefold() == theirs.casefold()
