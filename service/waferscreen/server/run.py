"""Runs the service until it is told to stop. It finishes the requests in flight first."""

import gc
import socket
import ssl
from collections.abc import Sequence
from pathlib import Path

import uvicorn

from waferscreen.access.callers import local_caller
from waferscreen.access.keys import create_first_key
from waferscreen.products.models import activate, list_activations, upload_model
from waferscreen.runtime.logs import configure_logging
from waferscreen.runtime.service import Service, open_service
from waferscreen.runtime.settings import Settings
from waferscreen.server.app import create_app
from waferscreen.server.warmup import kept_warm
from waferscreen_model.errors import InputError


def run_server(settings: Settings, model_folders: Sequence[Path], host: str, port: int) -> None:
    """Port 0 takes a free one. The address goes to standard output, and the log to standard error."""
    configure_logging(settings.log_level)
    with bind(host, port) as listener, open_service(settings) as service:
        config = _configure(service)
        for folder in model_folders:
            model = upload_model(service, local_caller(), folder)
            # Once it has been active, it is the engineers' choice whether it still is.
            if model.version not in {one.version for one in list_activations(service, local_caller(), model.product)}:
                activate(service, local_caller(), model.product, model.version)
        with kept_warm(service):
            if key := create_first_key(service, local_caller()):
                print(f"Admin key, shown only this once: {key}", flush=True)
            # What start-up built lives for good, so the collector need not pause a request to scan it.
            gc.freeze()
            listener.listen(config.backlog)
            name = f"[{host}]" if ":" in host else host
            print(f"Serving on {'https' if config.is_ssl else 'http'}://{name}:{listener.getsockname()[1]}", flush=True)
            uvicorn.Server(config).run([listener])


def bind(host: str, port: int) -> socket.socket:
    """Bound first, so that a port in use is reported before anything is changed; it listens only when ready."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    return listener


def _configure(service: Service) -> uvicorn.Config:
    settings = service.settings
    config = uvicorn.Config(
        create_app(service),
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        forwarded_allow_ips=settings.trusted_proxies,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=settings.shutdown_seconds,
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
    )
    try:
        config.load()
    except ssl.SSLError:
        raise InputError("WAFERSCREEN_TLS_CERTIFICATE and WAFERSCREEN_TLS_KEY are not a matching PEM pair.") from None
    return config
