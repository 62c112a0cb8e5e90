"""Keeps a serving process ready: the active models warm, and the spool clear of what a killed process left."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from waferscreen_model.scoring.model import Model

from waferscreen.core.products import active_models
from waferscreen.core.service import Service
from waferscreen.formats.results import result_table
from waferscreen.recipe import Recipe
from waferscreen.screening import screen
from waferscreen.store.json_text import json_rows
from waferscreen_model.errors import WaferscreenError
from waferscreen_model.wafer import Wafer

_log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 2
_REHEARSAL_SIDE = 12


@contextmanager
def kept_ready(service: Service) -> Iterator[None]:
    """Ready on entry. Later, a model that another replica activates is usually warm here before its first lot."""
    tried: set[str] = set()
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(_INTERVAL_SECONDS):
            _tend(service, tried)

    _tend(service, tried)
    thread = threading.Thread(target=repeat, name="upkeep", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _tend(service: Service, tried: set[str]) -> None:
    """A model that fails here is tried again by its first lot, which reports the cause to its sender."""
    try:
        service.sweep_spool()
        for stored in active_models(service):
            if stored.sha256 not in tried:
                tried.add(stored.sha256)
                _rehearse(service.bundles.load(stored))
                _log.info("Model %s of product %s is warm", stored.version, stored.product)
    except (WaferscreenError, OSError) as error:
        _log.warning("Upkeep failed: %s", error)


def _rehearse(model: Model) -> None:
    """Screens a made-up wafer, which loads the compiled kernels that the first real one would wait for."""
    y, x = np.divmod(np.arange(_REHEARSAL_SIDE**2), _REHEARSAL_SIDE)
    values = np.random.default_rng(0).standard_normal((len(model.tests), len(x)), np.float32).T
    wafer = Wafer.of(values, model.tests, die_x=x, die_y=y, site=x % 2, passed=x > 0)
    json_rows(result_table(screen(model, Recipe(), wafer)))
