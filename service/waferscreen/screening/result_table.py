"""The result table: one row for every die that came in."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from waferscreen.screening.shipping import Shipping, what_ships
from waferscreen.screening.wafer_result import WaferResult
from waferscreen_model.rules.flags import Rule
from waferscreen_model.scoring.results import Decision
from waferscreen_model.wafer import ABSENT, Ints, Mask, Wafer

ID_COLUMNS = ("lot_key", "wf_key", "sublot", "die_x", "die_y", "part_id")
_FINDINGS = {
    "lot_key": pa.string(),
    "wf_key": pa.string(),
    "die_x": pa.int32(),
    "die_y": pa.int32(),
    "part_id": pa.string(),
    "site": pa.int32(),
    "hard_bin": pa.int32(),
    "soft_bin": pa.int32(),
    "decision": pa.string(),
    "score": pa.float64(),
    "p_value": pa.float64(),
    "reason": pa.string(),
    "top_tests": pa.list_(pa.string()),
    "top_measured": pa.list_(pa.float32()),
    "top_expected": pa.list_(pa.float32()),
    "rules": pa.list_(pa.string()),
}
_HISTORY = {
    "screened_before": pa.bool_(),
    "in_doubt": pa.bool_(),
    "attempts": pa.int32(),
    "sublot": pa.string(),
    "rejected_at": pa.string(),
}
RESULT_SCHEMA = pa.schema(_FINDINGS | {"ships": pa.bool_(), "wafer_status": pa.string()} | _HISTORY)
JUDGED_SCHEMA = pa.schema(_FINDINGS | {"eligible": pa.bool_()} | _HISTORY)
"""Before holds and dispositions: what `what_ships` starts from."""


def result_table(result: WaferResult) -> pa.Table:
    """For a wafer that no engineer has decided on."""
    judged = judged_table(result)
    return shipped_table(judged, what_ships(judged, result.holds))


def shipped_table(judged: pa.Table, shipping: Shipping) -> pa.Table:
    outcome = {"ships": shipping.ships, "wafer_status": pa.repeat(shipping.status, len(judged))}
    return pa.table({name: judged[name] for name in (*_FINDINGS, *_HISTORY)} | outcome, schema=RESULT_SCHEMA)


def judged_table(result: WaferResult) -> pa.Table:
    scores, top = result.scores, result.top_tests
    explained = scores.top_tests >= 0
    flagged = result.flags[:, None] & np.array(list(Rule)) > 0
    columns = id_columns(result.dies) | {
        "decision": _texts([decision.label for decision in Decision]).take(result.decision),
        "score": _numbers(scores.score),
        "p_value": _numbers(scores.p_value),
        "reason": pa.array(result.reason, pa.string(), mask=result.reason == ""),
        "top_tests": _lists(top >= 0, _texts(result.manifest.tests).take(top[top >= 0])),
        "top_measured": _lists(explained, _numbers(scores.top_measured[explained])),
        "top_expected": _lists(explained, _numbers(scores.top_expected[explained])),
        "rules": _lists(flagged, _texts([rule.labels[0] for rule in Rule]).take(np.nonzero(flagged)[1])),
        "eligible": result.eligible,
        "screened_before": result.past.screened,
        "in_doubt": result.past.in_doubt,
        "attempts": result.past.attempts,
        "rejected_at": pa.array(result.past.rejected_at, pa.string(), mask=result.past.rejected_at == ""),
    }
    return pa.table(columns, schema=JUDGED_SCHEMA)


def id_columns(wafer: Wafer) -> dict[str, pa.Array]:
    return {
        "lot_key": pa.repeat(wafer.lot_key, len(wafer)),
        "wf_key": pa.repeat(wafer.wf_key, len(wafer)),
        "sublot": pa.repeat(pa.scalar(wafer.sublot or None, pa.string()), len(wafer)),
        "die_x": _nullable(wafer.die_x),
        "die_y": _nullable(wafer.die_y),
        "part_id": pa.array(wafer.part_id, pa.string(), mask=wafer.part_id == ""),
        "site": _nullable(wafer.site),
        "hard_bin": _nullable(wafer.hard_bin),
        "soft_bin": _nullable(wafer.soft_bin),
    }


def decided(results: pa.Table, decision: str) -> Mask:
    matches: Mask = pc.equal(results["decision"], decision).to_numpy()
    return matches


def integers(results: pa.Table, column: str) -> Ints:
    values: Ints = results[column].fill_null(ABSENT).to_numpy()
    return values


def _nullable(values: Ints) -> pa.Array:
    return pa.array(values, mask=values == ABSENT)


def _texts(names: Sequence[str]) -> pa.Array:
    return pa.array(names, pa.string())


def _numbers(values: np.typing.NDArray[np.floating]) -> pa.Array:
    return pa.array(values, mask=~np.isfinite(values))


def _lists(present: Mask, items: pa.Array) -> pa.Array:
    """A list for each row of `present`, filled from `items` in order."""
    offsets = np.concatenate([[0], np.cumsum(present.sum(axis=1))]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items)
