"""Which dies are the same at two insertions, and whether the two files' ids can be believed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from waferscreen.attempts.resemblance import LEAST_RESEMBLANCE, resemblance
from waferscreen_model.quantiles import row_quantiles
from waferscreen_model.scoring.alignment import plain_name
from waferscreen_model.scoring.coverage import scoring_order
from waferscreen_model.wafer import Floats, Indices, Wafer

_MOST_TESTS = 200
_CLEARLY_BETTER = 0.05
_MOST_SPREADS = 2  # so that a few wild dies do not choose which tests go together


def match_dies(earlier: Wafer, later: Wafer, unique_part_ids: bool) -> Indices:
    """For each earlier die, its row in `later`, or -1."""
    if _by_position(earlier, later):
        keys = [pa.array((one.die_x.astype(np.int64) << 32) + one.die_y, mask=~one.located) for one in (earlier, later)]
    elif unique_part_ids:
        keys = [pa.array(one.part_id, pa.string(), mask=one.part_id == "") for one in (earlier, later)]
    else:
        return np.full(len(earlier), -1)
    return np.asarray(pc.index_in(*keys, skip_nulls=True).fill_null(-1), np.intp)


def find_misfit(earlier: Wafer, later: Wafer, places: Indices, least: float) -> str:
    """How `later` shows that `places` pairs the wrong dies; blank if it does not. A `least` of 0 believes any ids."""
    earlier, later, same_tests = _comparable(earlier, later)
    own = _likeness(earlier, later, places, same_tests)
    if not least or (own or 0) + _CLEARLY_BETTER >= 1:
        return ""
    fits = {}
    for how, moved in _moves(earlier, later) if _by_position(earlier, later) else ():
        other = match_dies(moved, later, False)
        if (found := _likeness(moved, later, other, same_tests)) is not None:
            fits[how] = found
        elif own is None and (places >= 0).sum() < (other >= 0).sum() == len(later) > len(earlier) / 2:
            fits[how] = LEAST_RESEMBLANCE  # With no results to compare, the outline of the map is all there is.
    if max(fits.values(), default=0) >= max(LEAST_RESEMBLANCE, (own or 0) + _CLEARLY_BETTER):
        return f"its map is {max(fits, key=fits.__getitem__)}"
    if same_tests and own is not None and own < least:
        return f"its results do not resemble those there ({own:.2f}, where other dies give about 0.6)"
    return ""


def _by_position(earlier: Wafer, later: Wafer) -> bool:
    return bool(later.wf_key and earlier.located.any() and later.located.any())


def _moves(earlier: Wafer, later: Wafer) -> Iterator[tuple[str, Wafer]]:
    """The earlier map, as a prober that was set up otherwise would have numbered it."""
    earlier_at, later_at = earlier.located, later.located
    x, y = earlier.die_x.astype(np.int64), earlier.die_y.astype(np.int64)

    def to_corner(u: Indices, v: Indices) -> tuple[int, int]:
        left, top = later.die_x[later_at].min(), later.die_y[later_at].min()
        return int(left - u[earlier_at].min()), int(top - v[earlier_at].min())

    def moved(u: Indices, v: Indices, step: tuple[int, int]) -> Wafer:
        u, v = np.where(earlier_at, [u + step[0], v + step[1]], [x, y]).astype(np.int32)
        return replace(earlier, die_x=u, die_y=v)

    for step in sorted({*product((-1, 0, 1), (-1, 0, 1)), to_corner(x, y)} - {(0, 0)}):
        yield f"shifted by {step[0]} in x and {step[1]} in y", moved(x, y, step)
    turns = {
        "mirrored in x": (-x, y),
        "mirrored in y": (x, -y),
        "mirrored so that x and y are swapped": (y, x),
        "turned by 90 degrees": (-y, x),
        "turned by 180 degrees": (-x, -y),
        "turned by 270 degrees": (y, -x),
    }
    for how, (u, v) in turns.items():
        yield how, moved(u, v, to_corner(u, v))


def _comparable(earlier: Wafer, later: Wafer) -> tuple[Wafer, Wafer, bool]:
    """Some tests of each, and whether they are the same ones. They are if the programs share most of their tests."""
    before, after = ({plain_name(test): test for test in wafer.tests} for wafer in (earlier, later))
    shared = before.keys() & after.keys()
    same_tests = 2 * len(shared) > min(len(before), len(after))

    def some(wafer: Wafer, tests: dict[str, str]) -> Wafer:
        names = sorted(shared if same_tests else tests)
        return wafer.with_tests([tests[name] for name in names[:: len(names) // _MOST_TESTS + 1]])

    return some(earlier, before), some(later, after), same_tests


def _likeness(earlier: Wafer, later: Wafer, places: Indices, same_tests: bool) -> float | None:
    """The `resemblance` of the paired dies, with each insertion's results on their own scale."""
    source, usable = np.full(len(later), -1), (places >= 0) & earlier.passed
    source[places[usable]] = np.flatnonzero(usable)
    rows = scoring_order(later, (source >= 0) & later.passed)
    if not (earlier.tests and later.tests):
        return None
    before, after = _standardized(earlier.values[source[rows]]), _standardized(later.values[rows])
    if not same_tests:
        # Every other die shows which tests go together, and the rest are compared on those.
        learned = [np.nan_to_num(values[::2]).clip(-_MOST_SPREADS, _MOST_SPREADS) for values in (before, after)]
        together = learned[0].T @ learned[1]
        partner = np.abs(together).argmax(axis=0)
        signs = np.sign(together[partner, np.arange(len(partner))])
        rows, before, after = rows[1::2], before[1::2, partner] * signs, after[1::2]
    both = replace(later.take(np.tile(rows, 2)), values=np.vstack([before, after]))
    found = resemblance(both, *np.arange(len(both)).reshape(2, len(rows)))
    return found.share if found else None


def _standardized(values: Floats) -> Floats:
    low, middle, high = row_quantiles(values.T, 0.1, 0.5, 0.9).astype(np.float64)
    return np.asarray(((values - middle) / np.where(high > low, high - low, np.nan)).clip(-1e6, 1e6), np.float32)
