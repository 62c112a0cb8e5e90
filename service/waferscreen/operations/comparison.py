"""One stored wafer, screened again and compared with what is on record. Needs the file store, but no database."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from waferscreen.ingest.draft import Basis, Draft, Task, draft_revision
from waferscreen.products.catalog import Method
from waferscreen.results.wafers import WaferState
from waferscreen.runtime.service import Service
from waferscreen.screening.result_table import decided
from waferscreen.screening.shipping import Shipping, what_ships
from waferscreen.screening.wafer_result import ZpatPositions
from waferscreen.store.history import Revision
from waferscreen_model.errors import InputError

_IDS = ("lot_key", "wf_key", "die_x", "die_y", "part_id")
_COMPARED = ("decision", "score", "reason", "top_tests")


@dataclass(frozen=True, eq=False)
class Case:
    state: WaferState
    failure_rows: Sequence[int]
    method: Method
    zpat_positions: ZpatPositions | None


@dataclass(frozen=True, eq=False)
class Comparison:
    stored: Mapping[str, int]
    replayed: Mapping[str, int]
    changes: pa.Table
    """The dies whose decision differs, or that would ship otherwise."""


@dataclass(frozen=True)
class Refusal:
    message: str


def screen_again(service: Service, revision: Revision, method: Method, zpat_positions: ZpatPositions | None) -> Draft:
    """What a rescore would store."""
    task = Task(revision.summary.lot_key, revision.summary.wf_key, "", "rescore", method)
    return draft_revision(service, task, Basis(revision, zpat_positions))


def compare(service: Service, case: Case) -> Comparison | Refusal:
    """The engineers' dispositions stand on both sides, as they would after a rescore."""
    state = case.state
    try:
        draft = screen_again(service, state.revision, case.method, case.zpat_positions)
    except InputError as error:  # Old wafers may be from a test program that the candidate does not know.
        return Refusal(str(error))
    shipping = what_ships(draft.results, bool(draft.summary.holds), draft.holds_since, state.dispositions)
    return Comparison(
        _counts(state.revision.results, state.shipping, case.failure_rows),
        _counts(draft.results, shipping, case.failure_rows),
        _changes(state, draft.results, shipping),
    )


def _counts(results: pa.Table, shipping: Shipping, failure_rows: Sequence[int]) -> dict[str, int]:
    screened, failures = decided(results, "screen"), np.array(failure_rows, np.intp)
    return {
        "wafers": 1,
        "wafers held": int(shipping.status == "hold"),
        "dies": len(results),
        "dies screened": int(screened.sum()),
        "dies unscored": int(decided(results, "unscored").sum()),
        "dies that ship": int(shipping.ships.sum()),
        "confirmed failures": len(failures),
        "confirmed failures screened": int(screened[failures].sum()),
    }


def _changes(state: WaferState, replayed: pa.Table, shipping: Shipping) -> pa.Table:
    stored = state.table
    columns = {name: stored[name] for name in ("wafer_id", "die_row", *_IDS)}
    columns |= {f"stored_{name}": stored[name] for name in (*_COMPARED, "ships", "wafer_status")}
    columns |= {name: replayed[name] for name in _COMPARED}
    columns |= {"ships": shipping.ships, "wafer_status": pa.repeat(shipping.status, len(stored))}
    redecided = pc.not_equal(stored["decision"], replayed["decision"]).to_numpy()
    return pa.table(columns).filter(redecided | (state.shipping.ships != shipping.ships))
