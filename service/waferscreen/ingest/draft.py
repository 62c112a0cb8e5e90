"""Works out a wafer's next revision. Nothing here touches the database."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
import pyarrow as pa

from waferscreen.attempts.history import History
from waferscreen.attempts.log import AttemptLog
from waferscreen.results.wafers import Cause
from waferscreen.screening.die_rows import find_rows, in_rows, with_columns, with_fingerprints, withdrawn_rows
from waferscreen.screening.holds import EarlierCause, Hold
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.result_table import integers, judged_table
from waferscreen.screening.retests import screen_history
from waferscreen.screening.screen import StageTimer
from waferscreen.screening.shipping import Disposition, Shipping, what_ships
from waferscreen.screening.summary import WaferSummary
from waferscreen.store.history import Basis, Piece, Revision
from waferscreen.store.measurements import Measurements
from waferscreen_model.scoring.model import Model
from waferscreen_model.wafer import ABSENT, Mask, Setup


@dataclass(frozen=True, eq=False)
class Change:
    """Why a wafer is revised, and what it has afterwards."""

    cause: Cause
    pieces: tuple[Piece, ...]
    log: AttemptLog | None = None
    """The rows of `pieces`, where the last has just arrived."""
    lifted: Collection[str] = ()
    """The causes of the holds that a withdrawal ends, unless they are found again."""


@dataclass(frozen=True, eq=False)
class Draft:
    """A revision that is not stored yet."""

    basis: Basis
    pieces: tuple[Piece, ...]
    unique_part_ids: bool
    summary: WaferSummary
    setup: Setup
    located: bool
    results: pa.Table
    holds_since: int

    def shipping(self, dispositions: Sequence[Disposition]) -> Shipping:
        return what_ships(self.results, self.summary.holds, self.holds_since, dispositions)


def draft_revision(
    measurements: Measurements,
    model: Model,
    recipe: Recipe,
    basis: Basis,
    change: Change,
    stage: StageTimer = nullcontext,
) -> Draft:
    previous, number = basis.previous, basis.next_number
    if previous and not change.pieces:
        return _withdrawn(basis, previous)
    unique = bool(recipe.unique_part_ids or (previous and previous.unique_part_ids))
    with stage("merge"):
        history = History.of(change.log or measurements.log(change.pieces), unique, recipe.time_zone)
    result = screen_history(model, recipe, history, stage, measurements.earlier(basis.earlier))
    result = replace(result, dies=replace(result.dies, lot_key=basis.key.lot_key, wf_key=basis.key.wf_key))
    if basis.zpat_positions is not None:
        result = result.with_zpat(basis.zpat_positions)
    results = with_fingerprints(judged_table(result), history, unique)
    tested_in, same_as, holds_since = (
        np.full(len(results), number, np.int32),
        pa.nulls(len(results), pa.int32()),
        number,
    )
    if previous:
        rows, same_as = find_rows(previous.results, history, unique)
        results, tested_in = in_rows(results, rows, previous.results), np.full(len(same_as), number, np.int32)
        tested = _changed(previous.results, results, change.cause)
        tested[rows] |= _newly_tested(history, change)
        tested_in[~tested] = integers(previous.results, "tested_in")[~tested[: len(previous.results)]]
        if not tested.any() and all(hold in previous.summary.holds or hold.is_inherited for hold in result.holds):
            holds_since = previous.holds_since
        if not (basis.released and holds_since == number):
            result = replace(result, holds=(*result.holds, *_lasting_holds(previous, change, result.holds)))
    results = with_columns(results, {"tested_in": pa.array(tested_in), "same_as": same_as})
    dies = history.latest
    return Draft(
        basis, change.pieces, unique, result.summary, dies.setup, bool(dies.located.all()), results, holds_since
    )


def _changed(before: pa.Table, after: pa.Table, cause: Cause) -> Mask:
    """The rows that are new, have gained or lost an attempt, or have come into doubt."""
    count, attempts = len(before), integers(before, "attempts")
    changed = np.ones(len(after), np.bool_)
    # The first format did not count attempts.
    changed[:count] = np.where(
        attempts == ABSENT, cause == "withdrawal", attempts != integers(after, "attempts")[:count]
    )
    changed[:count] |= after["in_doubt"].to_numpy()[:count] & ~before["in_doubt"].to_numpy()
    return changed


def _newly_tested(history: History, change: Change) -> Mask:
    """The dies that have results from the piece that has just arrived, and from no earlier one."""
    sources = history.log.sources
    arrived = sources[len(sources) - len(change.pieces[-1].sources) :] if change.log else ()
    return history.dies_with(history.fullest >= len(history.log.rows) - sum(source.rows for source in arrived))


def _lasting_holds(previous: Revision, change: Change, found: Sequence[Hold]) -> list[Hold]:
    """A hold lasts until a release or a rescore, even if later dies hide its cause. Not so one about an insertion."""
    ended = {*change.lifted, *get_args(EarlierCause), *(hold.cause for hold in found)}
    lasting = (hold for hold in previous.summary.holds if hold.cause not in ended and not hold.until_more_dies)
    # No rescore looks at the other wafer of the name, so only a release ends that hold.
    return [hold.since(previous.number) for hold in lasting if change.cause != "rescore" or hold.cause == "same_name"]


def _withdrawn(basis: Basis, previous: Revision) -> Draft:
    tested_in = pa.array(np.full(len(previous.results), basis.next_number, np.int32))
    results = with_columns(withdrawn_rows(previous.results), {"tested_in": tested_in})
    return Draft(basis, (), False, previous.summary.without_dies(), previous.setup, False, results, basis.next_number)
