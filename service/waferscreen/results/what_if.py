"""What another target yield would do to stored wafers, from their scores. Nothing changes."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from waferscreen.access.callers import Caller
from waferscreen.records import Record
from waferscreen.results.wafers import WaferState, get_state
from waferscreen.runtime.service import Service
from waferscreen.screening.die_rows import with_columns
from waferscreen.screening.outcomes import dies_by_outcome, flagged_by
from waferscreen.screening.result_table import decided
from waferscreen.store.failures import failed_dies
from waferscreen.store.lots import LotChoice, chosen_lots
from waferscreen.store.products import current_method
from waferscreen.store.result_tables import encode_table
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Mask


class WhatIf(Record):
    """Binding rules, earlier tests and the engineers' dispositions stand as they are."""

    target_yield: float
    threshold: float
    scored: int
    screened: int
    """By the model or a binding rule."""
    newly_screened: list[int]
    """The rows of the dies that would no longer be cleared to ship."""
    cleared: list[int]
    """The rows of those that would be, and are not now."""
    still_stopped: int
    """Dies that the model would now pass, and that something else keeps from shipping."""


class YieldChange(Record):
    scored: int = 0
    screened_now: int = 0
    screened: int = 0
    newly_screened: int = 0
    cleared: int = 0
    failures: int = 0
    """Confirmed ones."""
    failures_screened_now: int = 0
    failures_screened: int = 0
    wafers_skipped: int = 0
    """Their model has too few calibration dies for that yield."""


class LotYieldChange(YieldChange):
    lot_id: int
    lot_key: str


class ProductWhatIf(Record):
    target_yield: float
    total: YieldChange
    lots: list[LotYieldChange]
    """Newest first."""


def what_if(service: Service, caller: Caller, wafer_id: int, target_yield: float) -> WhatIf:
    return _at_yield(service, get_state(service, caller, wafer_id), target_yield)


def product_what_if(service: Service, caller: Caller, product: str, target_yield: float, lots: int) -> ProductWhatIf:
    """Over the latest `lots`. Each wafer keeps its own model and rules."""
    caller.require("read results", product)
    with service.database.reading() as connection:
        active = current_method(connection, product).model
        chosen = chosen_lots(connection, LotChoice(product, last=lots), lambda wafer: wafer.status != "withdrawn")
        confirmed = failed_dies(connection, product=product)
    service.bundles.load(active).threshold(target_yield)
    total, by_lot = Counter[str](), []
    for wafer_ids in reversed(chosen):
        counts = Counter[str]()
        for state in (get_state(service, caller, wafer_id) for wafer_id in wafer_ids):
            failures = [die.die_row for die in confirmed if die.wafer_id == state.record.id]
            counts.update(dict(_change(service, state, target_yield, failures)))
        by_lot.append(LotYieldChange(lot_id=state.record.lot_id, lot_key=state.record.lot_key, **counts))
        total.update(counts)
    return ProductWhatIf(target_yield=target_yield, total=YieldChange(**total), lots=by_lot)


def _change(service: Service, state: WaferState, target_yield: float, failures: list[int]) -> YieldChange:
    try:
        answer = _at_yield(service, state, target_yield)
    except InputError:
        return YieldChange(wafers_skipped=1)
    return YieldChange(
        scored=answer.scored,
        screened_now=state.revision.summary.screened,
        screened=answer.screened,
        newly_screened=len(answer.newly_screened),
        cleared=len(answer.cleared),
        failures=len(failures),
        failures_screened_now=decided(state.revision.results, "screen")[failures].sum(),
        failures_screened=_screened(state, answer.threshold)[failures].sum(),
    )


def _at_yield(service: Service, state: WaferState, target_yield: float) -> WhatIf:
    revision = state.revision
    threshold, score = (
        service.bundles.load(revision.model).threshold(target_yield),
        revision.results["score"].to_numpy(),
    )
    before, after = state.shipping.cleared, _cleared(state, threshold)
    return WhatIf(
        target_yield=target_yield,
        threshold=threshold,
        scored=np.isfinite(score).sum(),
        screened=_screened(state, threshold).sum(),
        newly_screened=np.flatnonzero(before & ~after).tolist(),
        cleared=np.flatnonzero(after & ~before).tolist(),
        still_stopped=((score > revision.summary.threshold) & (score <= threshold) & ~after).sum(),
    )


def _screened(state: WaferState, threshold: float) -> Mask:
    results, score = state.revision.results, state.revision.results["score"].to_numpy()
    bound = flagged_by(results, state.revision.recipe.recipe.binding_rules)
    return np.asarray((score > threshold) | (bound & np.isfinite(score)))


def _cleared(state: WaferState, threshold: float) -> Mask:
    revision, results = state.revision, state.revision.results
    # Without the model, a die that only the model stops is left with no outcome.
    others = dies_by_outcome(results, state.shipping, np.inf, revision.recipe.recipe.binding_rules)
    only_model = decided(results, "screen") & ~np.any(list(others.values()), axis=0)
    eligible = (results["eligible"].to_numpy() | only_model) & ~(results["score"].to_numpy() > threshold)
    changed = replace(revision, encoded_table=encode_table(with_columns(results, {"eligible": pa.array(eligible)})))
    return changed.shipping(state.dispositions).cleared
