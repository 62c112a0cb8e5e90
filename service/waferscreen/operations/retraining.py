"""A new model from stored lots and the confirmed failures on record. Needs the train extra."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from waferscreen.access.callers import Caller
from waferscreen.operations.recalibration import NewModel
from waferscreen.operations.training_set import find_training_set, stored_wafer
from waferscreen.products.models import upload_model
from waferscreen.runtime.service import Service
from waferscreen.store.lots import LotChoice
from waferscreen.store.products import current_method
from waferscreen_model.confirmed import DieId
from waferscreen_model.errors import InputError
from waferscreen_model.lazy import LazyWafers
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import Approvals
from waferscreen_model.training.dataset import conform
from waferscreen_model.training.trainer import TrainingOptions, train
from waferscreen_model.wafer import Wafer


def standing_options(service: Service, product: str) -> TrainingOptions:
    """Options that train a model like the active one: those that it was trained with, and the recipe's yield."""
    with service.database.reading() as connection:
        method = current_method(connection, product)
    manifest = service.bundles.load(method.model).manifest
    target_yield = method.recipe.recipe.target_yield or manifest.target_yield
    return TrainingOptions(product, manifest.preset, target_yield, manifest.seed, manifest.options)


def retrain(service: Service, caller: Caller, choice: LotChoice, options: TrainingOptions) -> NewModel:
    """A failure's wafer is used however old it is, so that no defect is forgotten when the lots move on."""
    caller.require("administer", choice.product)
    training_set = find_training_set(service, choice)
    if not training_set.lots:
        raise InputError(f"Product {choice.product} has no wafer in those lots that is neither held nor scrapped.")
    active, approvals = service.bundles.load(training_set.method.model), training_set.method.recipe.recipe.approvals

    def prepare(wafer_id: int) -> Wafer:
        wafer = _in_terms_of(active, stored_wafer(service, wafer_id, options.tests.after), approvals)
        return _named(wafer, wafer_id, training_set.failure_rows.get(wafer_id, ()))

    wafers = LazyWafers(list(dict.fromkeys([*training_set.wafer_ids, *training_set.failure_rows])), prepare)
    failed = ((prepare(wafer_id), rows) for wafer_id, rows in training_set.failure_rows.items())
    failures = tuple(DieId.of(wafer, row) for wafer, rows in failed for row in rows)
    # Not in the spool, which is swept of anything older than a long training run.
    with tempfile.TemporaryDirectory() as scratch:
        manifest = train(wafers, Path(scratch), replace(options, failures=failures))
        upload_model(service, caller, Path(scratch), choice.product)
    return NewModel(manifest, training_set)


def _in_terms_of(model: Model, wafer: Wafer, approvals: Approvals) -> Wafer:
    """The model's tests under its names and in its units, whichever program revision measured them; then the rest."""
    found = model.align(wafer, approvals)
    aligned, rest = found.wafer, conform(wafer, [*model.manifest.left_out, *found.changes.added])
    if not rest.tests:
        return aligned
    values = np.concatenate([aligned.values.T, rest.values.T]).T
    return replace(aligned, tests=aligned.tests + rest.tests, values=values, specs={**rest.specs, **aligned.specs})


def _named(wafer: Wafer, wafer_id: int, failure_rows: Sequence[int]) -> Wafer:
    """Training finds a failure by its ids, so a die whose ids fit others too is given some of its own."""
    if not failure_rows:
        return wafer
    part_id = wafer.part_id.copy()
    for row in failure_rows:
        if not wafer.located[row] and (not part_id[row] or (wafer.part_id == part_id[row]).sum() > 1):
            part_id[row] += f"~{row}"
    wf_key = wafer.wf_key if wafer.lot_key and wafer.wf_key else f"{wafer.wf_key}~{wafer_id}"
    return replace(wafer, wf_key=wf_key, part_id=part_id)
