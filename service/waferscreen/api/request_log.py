"""Gives each request an id, a log line and a count in the metrics, and an answer whatever goes wrong."""

import logging
import re
import time
import uuid

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from waferscreen.api import problems
from waferscreen.runtime.logs import REQUEST_ID
from waferscreen.runtime.metrics import Metrics

_log = logging.getLogger(__name__)
_PROBES = ("/healthz", "/readyz", "/metrics")


class RequestLog:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request_id, started, status = _request_id(scope), time.perf_counter(), 0
        REQUEST_ID.set(request_id)

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update({"X-Request-ID": request_id, "X-Content-Type-Options": "nosniff"})
            await send(message)

        self.metrics.in_flight.inc()
        try:
            return await self.app(scope, receive, send_with_id)
        except Exception as error:
            if status:  # Half a reply is out; only dropping the connection can tell the client.
                raise
            return await problems.respond(error)(scope, receive, send_with_id)
        finally:
            seconds = time.perf_counter() - started
            self.metrics.in_flight.dec()
            self.metrics.answered(scope["method"], getattr(scope.get("route"), "path", "unmatched"), status, seconds)
            _write_line(scope, status, seconds)


def _request_id(scope: Scope) -> str:
    """A proxy's or a client's id is kept, so that logs can be joined."""
    given = Headers(scope=scope).get("x-request-id", "")
    return given if re.fullmatch(r"[A-Za-z0-9._-]{1,64}", given) else uuid.uuid4().hex


def _write_line(scope: Scope, status: int, seconds: float) -> None:
    """Without the query string, where someone will one day put a key."""
    caller = scope.get("state", {}).get("caller")
    fields = {"method": scope["method"], "path": scope["path"], "status": status, "seconds": round(seconds, 4)}
    level = logging.DEBUG if scope["path"] in _PROBES and status == 200 else logging.INFO
    _log.log(level, "request", extra={"fields": fields | {"caller": caller and caller.name}})
