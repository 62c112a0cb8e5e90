"""A new threshold for the active model, from stored lots that it did not train on. Needs no torch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from waferscreen.access.callers import Caller
from waferscreen.operations.training_set import StoredTrainingSet, find_training_set, stored_wafer
from waferscreen.products.models import upload_model
from waferscreen.runtime.service import Service
from waferscreen.store.lots import LotChoice
from waferscreen.store.products import current_method
from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.errors import InputError
from waferscreen_model.lazy import LazyWafers
from waferscreen_model.training.recalibration import recalibrate
from waferscreen_model.wafer import Wafer


@dataclass(frozen=True)
class NewModel:
    """A model that is uploaded, but not active."""

    manifest: Manifest
    training_set: StoredTrainingSet


def recalibrate_stored(service: Service, caller: Caller, choice: LotChoice) -> NewModel:
    caller.require("administer", choice.product)
    with service.database.reading() as connection:
        active = current_method(connection, choice.product).model
    training_set = find_training_set(service, choice, but_lots=service.bundles.load(active).manifest.training_lots)
    if not training_set.lots:
        raise InputError(f"None of these wafers will do: each is held, scrapped, or trained model {active.version}.")

    def without_failures(wafer_id: int) -> Wafer:
        wafer, rows = stored_wafer(service, wafer_id, active.after), training_set.failure_rows.get(wafer_id)
        return wafer.take(np.delete(np.arange(len(wafer)), rows)) if rows else wafer

    wafers = LazyWafers(training_set.wafer_ids, without_failures)
    with service.spool() as scratch:
        out = Path(scratch, "model")
        manifest = recalibrate(service.bundles.folder(active), wafers, out, training_set.method.recipe.recipe.approvals)
        upload_model(service, caller, out)
    return NewModel(manifest, training_set)
