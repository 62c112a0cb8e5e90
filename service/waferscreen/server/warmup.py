"""Loads the active models before their first lot, and deletes the uploads that a killed process left behind."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from waferscreen.products.catalog import active_models
from waferscreen.readers import reading
from waferscreen.runtime.service import Service
from waferscreen.screening import screen
from waferscreen_model.errors import WaferscreenError

_log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 2


@contextmanager
def kept_warm(service: Service) -> Iterator[None]:
    """Warms up before the block starts, then watches in a thread for models that another replica activates."""
    tried: set[str] = set()
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(_INTERVAL_SECONDS):
            _warm_and_tidy(service, tried)

    reading.warm_up()
    _warm_and_tidy(service, tried)
    thread = threading.Thread(target=repeat, name="warmup", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _warm_and_tidy(service: Service, tried: set[str]) -> None:
    """A model that fails here is tried again by its first lot, which reports the cause to its sender."""
    try:
        service.recent.forget_if_idle()
        service.sweep_spool()
        for stored in active_models(service):
            if stored.sha256 not in tried:
                tried.add(stored.sha256)
                screen.warm_up(model := service.bundles.load(stored))
                _log.info("Model %s of product %s is warm", stored.version, stored.product)
                if advice := model.manifest.retraining_advice:
                    _log.warning(advice)
    except (WaferscreenError, OSError) as error:
        _log.warning("Warming models or clearing the spool failed: %s", error)
