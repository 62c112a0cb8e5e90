"""What every reader does once it has the rows' ids: sort them into wafers."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from waferscreen.readers.options import ReadOptions, check_limit
from waferscreen.readers.placeholders import without_placeholders
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import ABSENT, Indices, Ints, Mask, Wafer

LARGEST_RESULT = float(np.finfo(np.float32).max)
"""Infinite and larger results are read as this: an over-range reading is evidence, and a gap would hide it."""

_LONGEST_NAME = 1000
_CONTROL = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029\ufffe\uffff]")


class Names(NamedTuple):
    lot_key: str
    wf_key: str
    sublot: str


@dataclass(frozen=True, eq=False)
class Group:
    """One wafer, still without its tests, and the rows of the file that its attempts come from."""

    wafer: Wafer
    rows: Indices


def in_good_bin(hard_bin: Ints, soft_bin: Ints, options: ReadOptions) -> tuple[Mask, Mask]:
    """Which dies pass by their bin, and which have a bin at all."""
    bins = np.where(hard_bin != ABSENT, hard_bin, soft_bin)
    return np.isin(bins, options.good_bins) | (bins == ABSENT), bins != ABSENT


def rows_by_code(codes: Indices) -> list[Indices]:
    """The rows that share each code, the codes in order of first appearance."""
    order = np.argsort(codes, kind="stable")
    return sorted(np.split(order, np.flatnonzero(np.diff(codes[order])) + 1), key=lambda rows: int(rows[0]))


def group(dies: Wafer, rows: Indices, names: Names, options: ReadOptions) -> Group:
    """The wafer that `rows` of the file's `dies` make up."""
    names = Names(names.lot_key or options.lot_key, names.wf_key or options.wf_key, names.sublot or options.sublot)
    check_names(names, "lot or wafer id", longest=255)
    return Group(replace(without_placeholders(dies.take(rows)), **names._asdict()), rows)


def repeat_name(test: str, earlier: int) -> str:
    """What a test is called after `earlier` others of its name on the same die."""
    return f"{test}#{earlier + 1}" if earlier else test


def check_names(names: Iterable[str], what: str, longest: int = _LONGEST_NAME) -> None:
    for name in names:
        check_limit(len(name), longest, f"characters in a {what}")
        if "\0" in name:
            raise InputError(f"the {what} {name!r} holds a NUL character.")


def tidy_name(text: str) -> str:
    """Names that look the same are the same, whichever way their accents were typed."""
    return unicodedata.normalize("NFC", text).strip()


def one_line(text: str) -> str:
    """`text` without control characters or padding."""
    return _CONTROL.sub(" ", text).strip()
