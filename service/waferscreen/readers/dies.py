"""What every reader does once it has the rows' ids: sort them into wafers and drop superseded tests."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from waferscreen.readers.merging import deciding_rows, die_keys
from waferscreen.readers.options import ReadOptions, check_limit
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import ABSENT, Indices, Ints, Mask, Wafer

LARGEST_RESULT = float(np.finfo(np.float32).max)
"""Infinite and larger results are read as this: an over-range reading is evidence, and a gap would hide it."""

_LONGEST_NAME = 1000


@dataclass(frozen=True, eq=False)
class Group:
    """One wafer, still without its tests, and the rows of the file that its dies come from."""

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


def group(dies: Wafer, rows: Indices, lot_key: str, wf_key: str, options: ReadOptions) -> Group:
    """The wafer that `rows` of the file's `dies` make up, each die by its last test."""
    wafer = replace(dies.take(rows), lot_key=lot_key or options.lot_key, wf_key=wf_key or options.wf_key)
    check_names((wafer.lot_key, wafer.wf_key), "lot or wafer id", longest=255)
    positions = wafer.die_x.astype(np.int64) << 32 | wafer.die_y.view(np.uint32)
    if not options.unique_part_ids and np.diff(np.sort(positions[wafer.located])).all():  # no retests, as is usual
        return Group(wafer, rows)
    deciding = deciding_rows(die_keys(wafer, options.unique_part_ids), wafer.tested_at)
    return Group(wafer.take(deciding), rows[deciding])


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
    return re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029\ufffe\uffff]", " ", text).strip()
