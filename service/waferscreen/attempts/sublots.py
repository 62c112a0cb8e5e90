"""Tells apart wafers that have the same lot and wafer names."""

from collections.abc import Sequence

import numpy as np

from waferscreen.attempts.identity import joint_codes
from waferscreen.attempts.log import AttemptLog, joined
from waferscreen.attempts.resemblance import LEAST_RESEMBLANCE, resemblance
from waferscreen_model.names import same_name
from waferscreen_model.wafer import Wafer


def sort_into_wafers(known: Sequence[AttemptLog], arrived: Sequence[Wafer]) -> list[dict[int, AttemptLog]]:
    """For each `known` wafer and then each new one, what it gains, by the places in `arrived`.

    All have the same names. Rows that fit several wafers go to each of them, marked as ambiguous.
    """
    wafers = [[log] for log in known]
    gains: list[dict[int, AttemptLog]] = [{} for _ in known]
    for place, rows in enumerate(arrived):
        owners = _owners(wafers, rows) or [len(wafers)]
        if owners == [len(wafers)]:
            wafers.append([])
            gains.append({})
        for owner in owners:
            gains[owner][place] = AttemptLog.of(rows, ambiguous=len(owners) > 1)
            wafers[owner].append(gains[owner][place])
    return gains


def _owners(wafers: Sequence[Sequence[AttemptLog]], rows: Wafer) -> list[int]:
    sublots = [{one.sublot for log in logs for one in log.sources if not one.ambiguous} - {""} for logs in wafers]
    fitting = [at for at, names in enumerate(sublots) if any(same_name(name, rows.sublot) for name in names)]
    if not fitting:
        may_differ = rows.sublot and not rows.marked_retest
        fitting = [at for at, logs in enumerate(wafers) if not (may_differ and sublots[at] and _is_other(logs, rows))]
    if len(fitting) < 2:
        return fitting
    # The first database format kept `01` and `1` as two wafers.
    spelled = [at for at in fitting if (wafers[at][0].rows.lot_key, wafers[at][0].rows.wf_key) == _names(rows)]
    if len(spelled) == 1:
        return spelled
    alike = [at for at in fitting if _compare(wafers[at], rows)[0]]
    return alike if len(alike) == 1 else fitting


def _names(rows: Wafer) -> tuple[str, str]:
    return rows.lot_key, rows.wf_key


def _is_other(logs: Sequence[AttemptLog], rows: Wafer) -> bool:
    """The same positions come twice, and not as a retest. A small reprobe, which proves nothing, stays a retest."""
    alike, tests_most_again = _compare(logs, rows)
    return tests_most_again if alike is None else not alike


def _compare(logs: Sequence[AttemptLog], rows: Wafer) -> tuple[bool | None, bool]:
    """Whether `rows` resemble the wafer, if that can be told, and whether the two have most positions in common."""
    if not rows.located.any():
        return None, False
    both = joined([*logs, AttemptLog.of(rows)]).rows
    position, before = joint_codes(both.die_x, both.die_y)
    start, after = len(both) - len(rows), before.copy()
    after[position[start:]] = np.arange(start, len(both))
    found = resemblance(both, before, after)
    passed_twice = (after != before) & (before < start) & both.passed[before] & both.passed[after]
    return None if found is None else found.share >= LEAST_RESEMBLANCE, bool(passed_twice.mean() > 0.5)
