"""Works out a wafer's next revision. Nothing here touches the database."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from waferscreen.screening.recipe import Recipe
from waferscreen.screening.result_table import decided, result_table
from waferscreen.screening.screen import StageTimer, screen
from waferscreen.screening.shipping import Disposition, Shipping, what_ships
from waferscreen.screening.summary import WaferSummary
from waferscreen.store.history import Basis, Piece
from waferscreen.store.measurements import Measurements, continued
from waferscreen_model.errors import InputError
from waferscreen_model.scoring.model import Model
from waferscreen_model.wafer import Mask, Setup, Wafer


@dataclass(frozen=True, eq=False)
class Draft:
    """A revision that is not stored yet."""

    basis: Basis
    summary: WaferSummary
    setup: Setup
    located: bool
    results: pa.Table
    holds_since: int

    def shipping(self, dispositions: Sequence[Disposition]) -> Shipping:
        return what_ships(self.results, bool(self.summary.holds), self.holds_since, dispositions)


def draft_revision(
    measurements: Measurements,
    model: Model,
    recipe: Recipe,
    basis: Basis,
    arrived: Wafer | None = None,
    stage: StageTimer = nullcontext,
) -> Draft:
    """Screen what is stored of a wafer together with what has `arrived`. One of the two must be there."""
    previous = basis.previous
    if previous:
        with stage("merge"):
            wafer, tested = _merged(measurements.merged(previous), arrived, previous.pieces[0])
    else:
        assert arrived is not None
        wafer, tested = arrived, np.ones(len(arrived), bool)
    result = screen(model, recipe, wafer, stage)
    if basis.zpat_positions is not None:
        result = result.with_zpat(basis.zpat_positions)
    results = _with_test_history(result_table(result), basis, tested)
    holds_since = basis.next_number
    if previous and not tested.any() and all(hold in previous.summary.holds for hold in result.holds):
        holds_since = previous.holds_since
    return Draft(basis, result.summary, wafer.setup, bool(wafer.located.all()), results, holds_since)


def _merged(stored: Wafer, arrived: Wafer | None, first: Piece) -> tuple[Wafer, Mask]:
    """The whole wafer, and which of its dies have been tested since the previous revision."""
    if arrived is None:
        return stored, np.zeros(len(stored), bool)
    _check_same_program(stored, arrived)
    merged = continued(stored, arrived, first)
    return merged, _newly_tested(stored, merged)


def _check_same_program(stored: Wafer, later: Wafer) -> None:
    """One shared test is enough: a reprobe of failing dies may stop after the first few."""
    if later.tests and stored.tests and set(later.tests).isdisjoint(stored.tests):
        raise InputError(f"{later.name} is already stored, with none of this file's tests; check the test program.")


def _newly_tested(stored: Wafer, merged: Wafer) -> Mask:
    """By content, so that a full file after a partial one is no retest of the dies that both hold."""
    count, columns = len(stored), dict(zip(stored.tests, stored.values.T, strict=True))
    tested = np.ones(len(merged), bool)
    tested[:count] = merged.passed[:count] != stored.passed
    for test, after in zip(merged.tests, merged.values[:count].T, strict=True):
        before = columns.get(test, np.float32("nan"))
        tested[:count] |= (after != before) & ~(np.isnan(after) & np.isnan(before))
    return tested


def _with_test_history(results: pa.Table, basis: Basis, tested: Mask) -> pa.Table:
    tested_in = np.full(len(results), basis.next_number, np.int32)
    screened_before = np.zeros(len(results), bool)
    if basis.previous:
        before = basis.previous.results
        retested = tested[: len(before)]
        tested_in[: len(before)] = np.where(retested, basis.next_number, before["tested_in"].to_numpy())
        screened_before[: len(before)] = before["screened_before"].to_numpy() | (retested & decided(before, "screen"))
    results = results.append_column("screened_before", pa.array(screened_before))
    return results.append_column("tested_in", pa.array(tested_in))
