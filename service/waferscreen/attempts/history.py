"""Each die's attempts, each once and in order of testing."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from waferscreen.attempts.identity import die_of_rows, id_codes, identified
from waferscreen.attempts.log import AttemptLog
from waferscreen.attempts.ordering import put_in_order
from waferscreen.attempts.repeats import find_repeats
from waferscreen_model.wafer import Indices, Mask, Wafer


@dataclass(frozen=True, eq=False)
class History:
    """Dies are in order of first appearance. Attempts are numbered by die, and within a die in order of testing."""

    log: AttemptLog
    rows: Indices
    """By attempt: the log's row in which it first came."""
    fullest: Indices
    """By attempt: the log's row that has most of its results."""
    counts: Indices
    """By die: how many attempts it has."""
    disputed: Mask
    unzoned: Mask
    """By die: the doubts of `Ordering`."""
    id_code: Indices
    """By die: equal for dies that have the same ids."""
    die_of_row: Indices
    """By row of the log."""

    @classmethod
    def of(cls, log: AttemptLog, unique_part_ids: bool = False, time_zone: str | None = None) -> Self:
        rows, own = log.rows, np.arange(len(log.rows))
        codes, firsts = id_codes(rows, unique_part_ids)
        comparable = rows.located | (rows.part_id != "") if len(firsts) < len(rows) else np.zeros(len(rows), np.bool_)
        if not (comparable.any() or rows.retests_back.any()):  # no retests, as is usual
            return cls(log, own, own, np.ones_like(own), comparable, comparable, codes, own)
        known = identified(rows, unique_part_ids)
        repeats = find_repeats(log, np.where(comparable, codes, -1).astype(np.intp), known)
        distinct = np.flatnonzero(repeats.original == own)
        die_of_row = die_of_rows(rows, np.where(known, firsts[codes], repeats.original))
        die = die_of_row[distinct]
        ordering = put_in_order(rows.without_results().take(distinct), die, time_zone)
        chosen, counts = distinct[ordering.order], np.bincount(die)
        id_code = codes[chosen[np.cumsum(counts) - 1]]
        doubts = ordering.disputed, ordering.unzoned
        return cls(log, chosen, repeats.fullest[chosen], counts, *doubts, id_code, die_of_row)

    @cached_property
    def last(self) -> Indices:
        """By die: its last attempt."""
        return np.asarray(np.cumsum(self.counts) - 1)

    @cached_property
    def latest(self) -> Wafer:
        """Each die by its last attempt."""
        return self.log.rows if len(self.counts) == len(self.log.rows) else self.wafer(self.last)

    @cached_property
    def die(self) -> Indices:
        """By attempt."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def passed(self) -> Mask:
        """By attempt."""
        return self.log.rows.passed[self.rows]

    def round(self, number: int) -> Indices:
        """By die: its attempt of this number, from 0, or its last if it has fewer. Round 0 is the first pass."""
        return np.asarray(np.minimum(self.last - self.counts + 1 + number, self.last))

    def wafer(self, attempts: Indices) -> Wafer:
        rows = self.log.rows
        dies, values = rows.without_results().take(self.rows[attempts]), rows.take(self.fullest[attempts]).values
        return replace(dies, tests=rows.tests, specs=rows.specs, values=values, retests_back=0 * dies.retests_back)

    def dies_with(self, attempts: Mask) -> Mask:
        return np.asarray(np.bincount(self.die[attempts], minlength=len(self.counts)) > 0)
