"""Finds the rows that only bring an attempt's measurements again, in any file or format."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from waferscreen.attempts.log import AttemptLog
from waferscreen_model.compiled import kernel
from waferscreen_model.wafer import Doubles, Floats, Indices, Mask

# A text export may keep only six digits. A real retest never agrees that well on every test.
_ROUNDING = 1e-5
# An open contact reads the same clamp values each time, so fewer different results than this prove nothing.
TELLING_RESULTS = 3
# Bounds the work where a placeholder id is on every row. A repeat of a later attempt then counts as a new one.
_MOST_COMPARED = 500
_DIFFERENT, _SAME, _FULLER = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Repeats:
    original: Indices
    """For each row, the one in which its attempt first came."""
    fullest: Indices
    """For each such row, the copy that has the most results."""


class _Rows(NamedTuple):
    results: Floats  # (tests, rows)
    passed: Mask
    has_verdict: Mask
    aborted: Mask
    tested_at: Doubles
    local_time: Mask
    source: Indices
    identified: Mask


def find_repeats(log: AttemptLog, codes: Indices, identified: Mask) -> Repeats:
    """Only rows with the same code are compared, and those with a code of -1 never.

    To take a new fail for a repeat would ship the die, and to take another part for a repeat would lose its row. So
    where few results are all there is to go by, such a row needs more: the same time, or a file that repeats others.
    """
    rows, source = log.rows, log.source_of_row
    order = np.argsort(codes, kind="stable")
    order = order[codes[order] >= 0]
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1, append=-1))
    results = np.ascontiguousarray(rows.values.T)
    facts = _Rows(
        results, rows.passed, rows.has_verdict, rows.aborted, rows.tested_at, rows.local_time, source, identified
    )
    resent = np.zeros(len(log.sources), np.bool_)
    original, fullest, telling = _match(facts, order, starts, resent)
    resent[source[telling & (source[original] != source)]] = True
    if (resent[source] & ~telling).any():
        original, fullest, _ = _match(facts, order, starts, resent)
    return Repeats(original, fullest)


@kernel
def _match(rows: _Rows, order: Indices, starts: Indices, resent: Mask) -> tuple[Indices, Indices, Mask]:
    count = len(rows.passed)
    original, fullest, telling = np.arange(count), np.arange(count), np.ones(count, np.bool_)
    last_seen_in, known = rows.source.copy(), np.empty(_MOST_COMPARED, np.intp)
    for group in range(len(starts) - 1):
        known[0], attempts = order[starts[group]], 1
        for row in order[starts[group] + 1 : starts[group + 1]]:
            telling[row] = _is_telling(rows.results, row)
            for first in known[:attempts]:
                if not _may_repeat(rows, first, row, telling[row], last_seen_in[first], resent[rows.source[row]]):
                    continue
                found = _compare(rows.results, fullest[first], row)
                if found != _DIFFERENT:
                    original[row], last_seen_in[first] = first, rows.source[row]
                    fullest[first] = row if found == _FULLER else fullest[first]
                    break
            if original[row] == row and attempts < _MOST_COMPARED:
                known[attempts] = row
                attempts += 1
    return original, fullest, telling


@kernel
def _may_repeat(rows: _Rows, first: int, row: int, telling: bool, last_seen_in: int, resent: bool) -> bool:
    """Whether `row` is a copy of `first` if their results agree."""
    # A copy may lack the verdict or the mark of an aborted test, but it may not add or change either.
    if rows.has_verdict[row] and not (rows.has_verdict[first] and rows.passed[first] == rows.passed[row]):
        return False
    if rows.aborted[row] and not rows.aborted[first]:
        return False
    same_clock = rows.local_time[row] == rows.local_time[first]
    seconds_apart = np.abs(rows.tested_at[row] - rows.tested_at[first]) if same_clock else np.nan
    if not rows.passed[row] and seconds_apart >= 1:
        return False
    if rows.identified[row] and (telling or rows.passed[row]):
        return True
    return bool(last_seen_in != rows.source[row] and (telling or resent or seconds_apart < 1))


@kernel
def _compare(results: Floats, first: int, row: int) -> int:
    """Two rows agree if one has all the results of the other. Having none agrees only with having none."""
    shared = fewer = more = False
    for test in range(len(results)):
        old, new = results[test, first], results[test, row]
        if abs(old - new) > _ROUNDING * abs(old):
            return _DIFFERENT
        had, has = not np.isnan(old), not np.isnan(new)
        shared, fewer, more = shared or (had and has), fewer or (had and not has), more or (has and not had)
    if (fewer and more) or ((fewer or more) and not shared):
        return _DIFFERENT
    return _FULLER if more else _SAME


@kernel
def _is_telling(results: Floats, row: int) -> bool:
    seen, count = np.empty(TELLING_RESULTS, np.float32), 0
    for value in results[:, row]:
        if not np.isnan(value) and value not in seen[:count]:
            seen[count] = value
            count += 1
            if count == TELLING_RESULTS:
                return True
    return False
