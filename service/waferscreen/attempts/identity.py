"""Which rows are of the same die."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from waferscreen_model.compiled import kernel, result_bits
from waferscreen_model.wafer import ABSENT, Floats, Indices, Ints, Mask, Texts, Wafer


def joint_codes(*columns: NDArray[Any]) -> tuple[Indices, Indices]:
    """Number the combinations of some 32-bit columns in order of first appearance, and find each one's first row."""
    varying = [column for column in columns if column.min() != column.max()]
    # Two columns fit in one key, so the first of them need not be numbered by itself.
    codes: NDArray[Any] = varying.pop() if len(varying) > 1 else np.zeros(len(columns[0]), dtype=np.int32)
    for column in varying:
        codes = pa.array((codes.astype(np.int64) << 32) + column).dictionary_encode().indices.to_numpy()
    return codes, np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def identified(dies: Wafer, unique_part_ids: bool) -> Mask:
    """The dies whose ids fit no other: by their position on a named wafer, or by a part id that is unique."""
    by_position = dies.located & bool(dies.wf_key)
    return np.asarray(by_position | (dies.part_id != "")) if unique_part_ids else by_position


def id_codes(dies: Wafer, unique_part_ids: bool) -> tuple[Indices, Indices]:
    """`joint_codes` of the rows' ids. An id that identifies a die counts alone: a retest may have a new part number."""
    by_position = dies.located & bool(dies.wf_key)
    by_id = identified(dies, unique_part_ids) & ~by_position
    x, y = (np.where(by_id, ABSENT, axis) for axis in (dies.die_x, dies.die_y))
    return (
        joint_codes(x, y) if by_position.all() else joint_codes(x, y, _codes(np.where(by_position, "", dies.part_id)))
    )


def die_of_rows(rows: Wafer, same_as: Indices) -> Indices:
    """Number the dies in order of first appearance. `same_as` has for each row an earlier one of its die, or itself."""
    own = np.arange(len(rows))
    first = np.where(same_as == own, own - rows.retests_back, same_as)
    while (first != first[first]).any():
        first = first[first]
    return np.asarray(np.cumsum(first == own)[first] - 1)


def occurrences(codes: Indices) -> Indices:
    """For each row, how many earlier rows have its code."""
    order = np.argsort(codes, kind="stable")
    counts = np.empty(len(codes), np.intp)
    counts[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return counts


def fingerprints(dies: Wafer) -> Ints:
    """A checksum of each die's results, whatever the order of the tests. It tells apart dies that their ids do not."""
    return _sums(np.ascontiguousarray(dies.values.T)).view(np.int32)


def _codes(texts: Texts) -> Ints:
    codes: Ints = pa.array(texts, pa.large_string()).dictionary_encode().indices.to_numpy()
    return codes


@kernel
def _sums(results: Floats) -> NDArray[np.uint32]:
    """The database keeps these, so they must never change."""
    sums = np.zeros(results.shape[1], np.uint32)
    for test in range(len(results)):
        row = results[test]
        for die in range(len(row)):
            mixed = np.uint32(result_bits(row[die]) * np.uint32(0x9E3779B1))
            sums[die] += mixed ^ (mixed >> np.uint32(15))
    return sums
