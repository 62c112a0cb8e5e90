"""What a revision of a wafer changed, die by die."""

import numpy as np
import pyarrow as pa

from waferscreen.access.callers import Caller
from waferscreen.results.wafers import WaferState, get_state, load_state
from waferscreen.runtime.service import Service
from waferscreen.screening.result_table import integers

_SHOWN = ["wafer_id", "die_row", "lot_key", "wf_key", "die_x", "die_y", "part_id", "decision", "hard_bin", "ships"]


def changed_dies(service: Service, caller: Caller, wafer_id: int, revision: int | None = None) -> pa.Table:
    return changes_of(service, get_state(service, caller, wafer_id, revision))


def changes_of(service: Service, state: WaferState) -> pa.Table:
    """The dies that it tested again or decided otherwise than the revision before, the retested first."""
    with service.database.reading() as connection:
        before = load_state(connection, state.record, max(state.revision.number - 1, 1)).table
    after = state.table.slice(0, len(before))
    retested = (integers(after, "attempts") > integers(before, "attempts")) & (integers(before, "attempts") > 0)
    changed = after["decision"].to_numpy() != before["decision"].to_numpy()
    columns = {name: after[name] for name in (*_SHOWN, "score", "reason")} | {"retested": retested, "changed": changed}
    columns |= {f"previous_{name}": before[name] for name in ("decision", "hard_bin")}
    order = [np.flatnonzero(dies) for dies in (retested & changed, retested & ~changed, changed & ~retested)]
    return pa.table(columns).take(np.concatenate(order))
