"""Coordinates that a tester writes where it has none, and that would merge different parts into one die."""

from dataclasses import replace

import numpy as np

from waferscreen.attempts.identity import joint_codes
from waferscreen_model.wafer import ABSENT, Indices, Mask, Wafer

_FAR = 999
_ZEROS = (0, -1)
_USUAL_TRIES, _MOST_TRIES = 3, 25
"""How often one die is probed in a file in which the prober never moves."""


def without_placeholders(dies: Wafer) -> Wafer:
    if not (found := _standing_still(dies) | _off_the_wafer(dies)).any():
        return dies
    x, y, back = (
        np.where(found, ABSENT, dies.die_x),
        np.where(found, ABSENT, dies.die_y),
        np.where(found & (dies.part_id == ""), 0, dies.retests_back),
    )
    return replace(dies, die_x=x, die_y=y, retests_back=back)


def _standing_still(dies: Wafer) -> Mask:
    """Many parts at each position, and at most one position for each site."""
    located, x, y = dies.located, dies.die_x, dies.die_y
    first = np.argmax(located)
    if np.count_nonzero(located & (x == x[first]) & (y == y[first])) > _USUAL_TRIES:
        rows = np.flatnonzero(located)
        position, firsts = joint_codes(x[rows], y[rows])
        sites = len(joint_codes(dies.site[rows])[1])
        if len(firsts) <= sites and all(_too_many_for_a_die(dies, rows[position == at]) for at in range(len(firsts))):
            return located
    return np.zeros_like(located)


def _too_many_for_a_die(dies: Wafer, rows: Indices) -> bool:
    """A retest often gets a new part id, so a few ids tell only at a position such as (1, 1)."""
    looks_unset = dies.die_x[rows[0]] == dies.die_y[rows[0]]
    return bool(looks_unset and len(set(dies.part_id[rows])) > _USUAL_TRIES) or _parts(dies, rows) > _MOST_TRIES


def _off_the_wafer(dies: Wafer) -> Mask:
    """A position such as (-30000, -30000), or (0, 0) for several parts, with no other die in its row or column."""
    x, y, found = dies.die_x, dies.die_y, np.zeros(len(dies), np.bool_)
    for value in np.unique(x[(x == y) & (x != ABSENT) & ((np.abs(x) >= _FAR) | np.isin(x, _ZEROS))]).tolist():
        here = (x == value) | (y == value)
        if (x[here] == y[here]).all() and (abs(value) >= _FAR or _parts(dies, np.flatnonzero(here)) > 1):
            found |= here
    return found


def _parts(dies: Wafer, rows: Indices) -> int:
    """How many parts these rows may be. Of rows with no id, two may be a test and its retest."""
    ids = dies.part_id[rows].tolist()
    return len(set(ids)) + max(int(ids.count("")) - 2, 0)
