"""Gathers the training dies within a memory budget, and splits them for out-of-sample scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from waferscreen_model.confirmed import DieId, FailureSearch
from waferscreen_model.errors import InputError
from waferscreen_model.outline import Outline, including
from waferscreen_model.scoring.coverage import count_gaps, scoring_order
from waferscreen_model.wafer import Indices, Mask, Wafer

MAX_RESULTS = 80_000_000
"""The most results that training holds; it needs about 40 bytes for each."""
MAX_DIES = 100_000

_MIN_DIES_A_WAFER = 400  # thinner than this, a wafer no longer has neighbours and a surface like a whole one's
_MIN_GROUPS = {"lots": 5, "wafers": 4}


@dataclass(frozen=True, eq=False)
class Sample:
    wafers: list[Wafer]
    """Tester-passed dies with results, in scoring order."""
    dies_read: int
    dies_failed: int
    dies_unusable: int
    dies_confirmed_bad: int
    has_verdicts: bool
    outline: Outline
    """Of all the dies that were read."""


@dataclass(frozen=True, eq=False)
class Folds:
    of_die: Indices
    held_out: str

    @property
    def held_out_fifth(self) -> Mask:
        """The dies that the networks, which are trained only once, do not see."""
        return np.asarray(self.of_die < max(1, round((self.of_die.max() + 1) / 5)))


def draw_sample(
    wafers: Sequence[Wafer], rng: np.random.Generator, failures: Sequence[DieId] = (), max_results: int = MAX_RESULTS
) -> Sample:
    """Each wafer is visited once, and gives the same number of dies if it has more than its share."""
    kept, read, failed, unusable, has_verdicts = list[Wafer](), 0, 0, 0, False
    search, confirmed = FailureSearch(failures), 0
    outline: Outline = ()
    for wafer in wafers:
        outline = including(outline, wafer)
        results = np.ascontiguousarray(wafer.values.T)
        tested = count_gaps(results, np.ones(len(results), np.bool_)) < len(results)
        rows = scoring_order(wafer, wafer.passed & ~wafer.aborted & tested)
        read, failed = read + len(wafer), failed + int((~wafer.passed).sum())
        unusable += int(wafer.passed.sum()) - len(rows)
        healthy = ~np.isin(rows, search.rows(wafer))
        rows, confirmed = rows[healthy], confirmed + int((~healthy).sum())
        has_verdicts |= bool(wafer.has_verdict.any())
        budget = min(max_results // max(len(wafer.tests), 1), MAX_DIES)
        share = max(budget // len(wafers), min(_MIN_DIES_A_WAFER, budget))
        if len(rows) > share:
            rows = rows[np.sort(rng.choice(len(rows), share, replace=False))]
        # With more wafers than even thin shares allow, only some wafers are taken.
        if len(rows) and rng.random() < max(budget / (len(rows) * len(wafers)), not kept):
            kept.append(wafer.take(rows))
    search.check()
    if not kept:
        raise InputError(f"There is nothing to train on: none of the {read:,} dies passed its tests and has results.")
    kept.sort(key=lambda wafer: (wafer.lot_key, wafer.wf_key))
    return Sample(kept, read, failed, unusable, confirmed, has_verdicts, outline)


def split(wafers: Sequence[Wafer], folds: int, rng: np.random.Generator) -> Folds:
    """By whole lots or wafers where there are enough of similar size, so that calibration sees their differences."""
    sizes = [len(wafer) for wafer in wafers]
    lots = np.unique([wafer.lot_key for wafer in wafers], return_inverse=True)[1]
    for held_out, group_of_wafer in (("lots", lots), ("wafers", np.arange(len(wafers)))):
        group = np.repeat(group_of_wafer, sizes)
        counts = np.bincount(group)
        if len(counts) >= _MIN_GROUPS[held_out] and counts.max() <= 0.4 * len(group):
            return Folds(_deal(counts, folds, rng)[group], held_out)
    return Folds(rng.permutation(sum(sizes)) % folds, "dies")


def _deal(counts: Indices, folds: int, rng: np.random.Generator) -> Indices:
    """Largest group first, each to the emptiest fold."""
    fold_of, filled = np.empty(len(counts), np.intp), np.zeros(min(folds, len(counts)))
    for group in np.lexsort((rng.random(len(counts)), -counts)):
        fold_of[group] = filled.argmin()
        filled[fold_of[group]] += counts[group]
    return np.asarray(rng.permutation(len(filled))[fold_of])
