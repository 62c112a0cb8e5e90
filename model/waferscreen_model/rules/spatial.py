"""Rules that read only the map of tester fails."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from waferscreen_model.neighbours import nearest
from waferscreen_model.wafer import ABSENT, Indices, Ints, Mask

Positions = NDArray[np.int32]
"""(positions, 2): x and y."""

_MIN_NEIGHBOURS = 3
_MIN_FAILING_WAFERS = 3


def bad_neighbourhood(die_x: Ints, die_y: Ints, failed: Mask, share: float) -> Mask:
    """GDBN: the dies of whose adjacent tested dies, up to eight, at least `share` failed."""
    if len(failed) <= _MIN_NEIGHBOURS or not failed.any():
        return np.zeros(len(failed), np.bool_)
    near, adjacent = _adjacent_dies(die_x.astype(np.int32).tobytes(), die_y.astype(np.int32).tobytes())
    around = adjacent.sum(axis=1)
    return np.asarray((around >= _MIN_NEIGHBOURS) & ((failed[near] & adjacent).sum(axis=1) >= share * around))


@lru_cache(maxsize=1)
def _adjacent_dies(die_x: bytes, die_y: bytes) -> tuple[Indices, Mask]:
    """Each die's nearest dies, and which of those adjoin it. The wafers of a lot mostly have the same map."""
    # Ranks close up the rows and columns that sampled probing skips.
    x, y = (
        np.unique(np.frombuffer(axis, np.int32), return_inverse=True)[1].astype(np.int32) for axis in (die_x, die_y)
    )
    near = nearest(x, y, min(8, len(x) - 1))
    distance = np.hypot(x[near] - x[:, None], y[near] - y[:, None])
    return near, distance < 1.5 * np.median(distance.min(axis=1))


def failing_positions(wafers: Iterable[tuple[Ints, Ints, Mask]], share: float) -> Positions:
    """Z-PAT: the positions that failed on at least `share` of the wafers that have them, and on three or more."""
    maps = [np.column_stack(wafer) for wafer in wafers]
    dies = np.concatenate([np.empty((0, 3), np.int32), *maps]).astype(np.int32)
    dies = dies[(dies[:, :2] != ABSENT).all(axis=1)]
    _, first, position, tested = np.unique(_keys(dies[:, 0], dies[:, 1]), True, True, True)
    fails = np.bincount(position, dies[:, 2])
    return np.asarray(dies[first[(fails >= _MIN_FAILING_WAFERS) & (fails >= share * tested)], :2])


def at_positions(die_x: Ints, die_y: Ints, positions: Positions) -> Mask:
    return np.isin(_keys(die_x, die_y), _keys(positions[:, 0], positions[:, 1]))


def _keys(die_x: Ints, die_y: Ints) -> NDArray[np.int64]:
    return np.asarray(die_x.astype(np.int64) << 32 | die_y.astype(np.uint32))
