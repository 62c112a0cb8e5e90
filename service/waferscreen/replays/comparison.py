"""One stored wafer, screened again and compared with what is on record. Needs the file store, but no database."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from waferscreen.errors import ConflictError
from waferscreen.ingest.draft import Change, draft_revision
from waferscreen.results.wafers import WaferState
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.result_table import decided
from waferscreen.screening.shipping import WITHDRAWN, Shipping
from waferscreen.screening.wafer_result import ZpatPositions
from waferscreen.store.bundles import Bundles
from waferscreen.store.history import Basis, StoredEarlier, WaferKey
from waferscreen.store.measurements import Measurements
from waferscreen.store.products import StoredModel
from waferscreen_model.errors import InputError

_IDS = ("lot_key", "wf_key", "die_x", "die_y", "part_id")
_COMPARED = ("decision", "score", "reason", "top_tests")


@dataclass(frozen=True, eq=False)
class Case:
    state: WaferState
    failure_rows: Sequence[int]
    model: StoredModel
    recipe: Recipe
    zpat_positions: ZpatPositions | None
    earlier: tuple[StoredEarlier, ...]


@dataclass(frozen=True, eq=False)
class Comparison:
    stored: Mapping[str, int]
    replayed: Mapping[str, int]
    changes: pa.Table
    """The dies whose decision differs, or that would ship otherwise."""


def compare(bundles: Bundles, measurements: Measurements, case: Case) -> Comparison | str:
    """The engineers' dispositions stand on both sides, as after a rescore. A wafer that is refused gives the reason."""
    state, record = case.state, case.state.record
    basis = Basis(
        WaferKey(record.lot_key, record.wf_key, ""), state.revision, case.zpat_positions, earlier=case.earlier
    )
    try:
        draft = draft_revision(
            measurements, bundles.load(case.model), case.recipe, basis, Change("rescore", basis.pieces)
        )
    except (InputError, ConflictError) as error:  # A test program that the candidate does not know; a damaged file.
        return str(error)
    shipping = draft.shipping(state.dispositions)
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
        "dies": int((~decided(results, WITHDRAWN)).sum()),
        "dies screened": int(screened.sum()),
        "dies unscored": int(decided(results, "unscored").sum()),
        "dies that ship": int(shipping.ships.sum()),
        "confirmed failures": len(failures),
        "confirmed failures screened": int(screened[failures].sum()),
    }


def _changes(state: WaferState, replayed: pa.Table, shipping: Shipping) -> pa.Table:
    stored = state.table
    replayed, ships = replayed.slice(0, len(stored)), shipping.ships[: len(stored)]
    columns = {name: stored[name] for name in ("wafer_id", "die_row", *_IDS)}
    columns |= {f"stored_{name}": stored[name] for name in (*_COMPARED, "ships", "wafer_status")}
    columns |= {name: replayed[name] for name in _COMPARED}
    columns |= {"ships": ships, "wafer_status": pa.repeat(shipping.status, len(stored))}
    redecided = pc.not_equal(stored["decision"], replayed["decision"]).to_numpy()
    return pa.table(columns).filter(redecided | (state.shipping.ships != ships))
