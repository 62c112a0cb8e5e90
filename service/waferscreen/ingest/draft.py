"""Works out a wafer's next revision. Nothing here touches the database."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from waferscreen.products.catalog import Method
from waferscreen.results.wafers import Cause
from waferscreen.runtime.service import Service
from waferscreen.screening.result_table import decided, result_table
from waferscreen.screening.screen import screen
from waferscreen.screening.summary import WaferSummary
from waferscreen.screening.wafer_result import ZpatPositions
from waferscreen.store.history import Revision
from waferscreen.store.measurements import continued
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Mask, Setup, Wafer


@dataclass(frozen=True, eq=False)
class Arrival:
    submission_id: str
    position: int
    wafer: Wafer


@dataclass(frozen=True, eq=False)
class Task:
    """One wafer to revise. A stored wafer keeps its own method unless the cause is a rescore."""

    lot_key: str
    wf_key: str
    population: str
    cause: Cause
    method: Method
    arrival: Arrival | None = None


@dataclass(frozen=True, eq=False)
class Basis:
    """What was stored when a draft was begun."""

    previous: Revision | None
    zpat_positions: ZpatPositions | None

    @property
    def next_number(self) -> int:
        return self.previous.number + 1 if self.previous else 1


@dataclass(frozen=True, eq=False)
class Draft:
    task: Task
    basis: Basis
    method: Method
    summary: WaferSummary
    setup: Setup
    located: bool
    results: pa.Table
    holds_since: int

    @property
    def is_news(self) -> bool:
        previous = self.basis.previous
        if previous is None or self.task.arrival:
            return True
        same_method = (previous.model.id, previous.recipe.id) == (self.method.model.id, self.method.recipe.id)
        return not (same_method and previous.results.select(_VERDICT).equals(self.results.select(_VERDICT)))


_VERDICT = ["decision", "reason", "rules", "ships", "wafer_status"]


def draft_revision(service: Service, task: Task, basis: Basis) -> Draft:
    previous = basis.previous
    method = Method(previous.model, previous.recipe) if previous and task.cause != "rescore" else task.method
    wafer, tested = _measurements(service, task, previous)
    result = screen(service.bundles.load(method.model), method.recipe.recipe, wafer, stage=service.metrics.stage)
    if basis.zpat_positions is not None:
        result = result.with_zpat(basis.zpat_positions)
    results = _with_test_history(result_table(result), basis, tested)
    holds_since = basis.next_number
    if previous and not tested.any() and all(hold in previous.summary.holds for hold in result.holds):
        holds_since = previous.holds_since
    return Draft(task, basis, method, result.summary, wafer.setup, bool(wafer.located.all()), results, holds_since)


def _measurements(service: Service, task: Task, previous: Revision | None) -> tuple[Wafer, Mask]:
    """The whole wafer, and which of its dies have been tested since the previous revision."""
    if previous is None:
        assert task.arrival
        return task.arrival.wafer, np.ones(len(task.arrival.wafer), bool)
    with service.metrics.stage("merge"):
        stored = service.measurements.merged(previous)
        if task.arrival is None:
            return stored, np.zeros(len(stored), bool)
        _check_same_program(stored, task.arrival.wafer)
        merged = continued(stored, task.arrival.wafer, previous.pieces[0])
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
