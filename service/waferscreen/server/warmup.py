"""Keeps a serving process ready: the active models warm, and the spool clear of what a killed process left."""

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
def kept_ready(service: Service) -> Iterator[None]:
    """Ready on entry. Later, a model that another replica activates is usually warm here before its first lot."""
    tried: set[str] = set()
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(_INTERVAL_SECONDS):
            _tend(service, tried)

    reading.warm_up()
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
        service.recent.forget_if_idle()
        service.sweep_spool()
        for stored in active_models(service):
            if stored.sha256 not in tried:
                tried.add(stored.sha256)
                screen.warm_up(service.bundles.load(stored))
                _log.info("Model %s of product %s is warm", stored.version, stored.product)
    except (WaferscreenError, OSError) as error:
        _log.warning("Upkeep failed: %s", error)
