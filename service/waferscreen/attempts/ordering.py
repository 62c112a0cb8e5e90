"""The order in which a die's attempts were made, and where that is in doubt."""

from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np

from waferscreen_model.wafer import Doubles, Indices, Mask, Wafer

_WIDEST_OFFSET_SECONDS = 14 * 3600
_OFFSET_STEP_SECONDS = 900  # Clocks change on a quarter of an hour.


@dataclass(frozen=True, eq=False)
class Ordering:
    order: Indices
    """The attempts by die, and then in order of testing."""
    disputed: Mask
    """By die: the last attempt by time and the last to arrive have different verdicts."""
    unzoned: Mask
    """By die: which verdict is last depends on the time zone of a tester's clock."""


def put_in_order(attempts: Wafer, die: Indices, time_zone: str | None) -> Ordering:
    """`attempts` are in order of arrival, which decides wherever the times do not."""
    times, local, dies = attempts.tested_at, attempts.local_time, int(die.max()) + 1
    if time_zone:
        times, local = _in_utc(times, local, ZoneInfo(time_zone)), np.zeros_like(local)

    def any_of_die(chosen: Mask) -> Mask:
        return np.asarray(np.bincount(die[chosen], minlength=dies) > 0)

    timed = ~np.isnan(times)
    mixed = any_of_die(timed & local) & any_of_die(timed & ~local)
    by_arrival = np.argsort(die, kind="stable")
    order = by_arrival[_by_time(np.where(mixed[die], np.nan, times)[by_arrival], die[by_arrival])]
    ends = np.cumsum(np.bincount(die)) - 1
    last = order[ends][die]
    contrary = mixed[die] & (attempts.passed != attempts.passed[last])
    same_clock = local == local[last]
    disputed = attempts.passed[order[ends]] != attempts.passed[by_arrival[ends]]
    disputed |= any_of_die(contrary & same_clock & (times > times[last]))
    unzoned = any_of_die(contrary & ~same_clock & (times + _WIDEST_OFFSET_SECONDS > times[last]))
    return Ordering(order, disputed, unzoned)


def _by_time(times: Doubles, die: Indices) -> Indices:
    """For rows sorted by die and arrival. One with no time follows all that arrived before it."""
    rank = np.unique(np.nan_to_num(times, nan=-np.inf), return_inverse=True)[1] + die * len(times)
    return np.argsort(np.where(np.isnan(times), np.maximum.accumulate(rank), rank), kind="stable")


def _in_utc(times: Doubles, local: Mask, zone: ZoneInfo) -> Doubles:
    chosen = local & ~np.isnan(times)
    steps, step_of_time = np.unique(times[chosen] // _OFFSET_STEP_SECONDS * _OFFSET_STEP_SECONDS, return_inverse=True)
    offsets = [step - datetime.fromtimestamp(step, UTC).replace(tzinfo=zone).timestamp() for step in steps.tolist()]
    converted = times.copy()
    converted[chosen] -= np.array(offsets)[step_of_time]
    return converted
