"""Keeps the data of different devices and test insertions apart, and names an earlier insertion's tests."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Indices, Setup, Wafer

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


def is_other_insertion(one: Setup, other: Setup) -> bool:
    """Both say that they are of the same device, and that they were tested differently."""
    pairs = (("insertion", one.insertion, other.insertion), ("temperature", one.temperature, other.temperature))
    same_device = one.part_type and _agree("part type", one.part_type, other.part_type)
    return bool(same_device) and any(ours and theirs and not _agree(what, ours, theirs) for what, ours, theirs in pairs)


def earlier_name(product: str, test: str) -> str:
    """What a model calls a test of the earlier insertion `product`, which has no slash. Blank is its own."""
    return f"{product}/{test}" if product else test


def origin(test: str, after: Sequence[str]) -> tuple[str, str]:
    """The earlier product that a test is of, or blank for one of the wafer's own, and the test's name there."""
    product, slash, name = test.partition("/")
    return (product, name) if slash and product in after else ("", test)


def by_insertion(wafer: Wafer, after: Sequence[str]) -> Iterator[tuple[str, Wafer]]:
    """Each insertion's columns, which lie together, under their `origin`. The results are not copied."""
    start = 0
    for product, run in groupby(wafer.tests, lambda test: origin(test, after)[0]):
        names = {test: origin(test, after)[1] for test in run}
        specs = {name: wafer.specs[test] for test, name in names.items() if test in wafer.specs}
        values, start = wafer.values[:, start : start + len(names)], start + len(names)
        yield product, replace(wafer, tests=tuple(names.values()), values=values, specs=specs)


class Origins(NamedTuple):
    """Where each column of a model comes from."""

    insertion: Indices
    """0 for the wafer's own, and counting up over the earlier ones."""
    test: Indices
    """The first column that has the same test, at any insertion."""

    @classmethod
    def of(cls, tests: Sequence[str], after: Sequence[str]) -> Self:
        products, names = zip(*(origin(test, after) for test in tests), strict=True)
        _, first, same = np.unique(names, return_index=True, return_inverse=True)
        return cls(np.unique(products, return_inverse=True)[1], first[same])


def _agree(what: str, ours: str, theirs: str) -> bool:
    first, second = (re.search(r"-?\d+(\.\d+)?", text) for text in (ours, theirs))
    if what == "temperature" and first and second:
        return abs(float(first[0]) - float(second[0])) <= _SAME_TEMPERATURE_DEGREES
    return ours.casefold() == theirs.casefold()
