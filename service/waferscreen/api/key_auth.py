"""Asks for an API key on every path that is not listed as open, before the body is read, and limits the body."""

import anyio
from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from waferscreen.access.keys import authenticate
from waferscreen.errors import AuthenticationError
from waferscreen.runtime.service import Service
from waferscreen.runtime.settings import MEGABYTE
from waferscreen_model.errors import InputError

OPEN_PATHS = frozenset({"/healthz", "/readyz", "/metrics", "/openapi.json", "/docs", "/sign-in"})
OPEN_FOLDERS = ("/docs/assets/", "/static/")

# A route that takes files raises `request.state.max_body_bytes` before it reads.
MAX_BODY_BYTES = MEGABYTE
MAX_SILENCE_SECONDS = 60


class KeyAuth:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self.app, self.service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        is_open = scope["path"] in OPEN_PATHS or scope["path"].startswith(OPEN_FOLDERS)
        # On a page, `SessionAuth` has already named the caller if the browser is signed in.
        if not is_open and not hasattr(request.state, "caller"):
            request.state.caller = await run_in_threadpool(authenticate, self.service, _bearer(request))
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            raise InputError("The address holds a NUL character.")
        request.state.max_body_bytes = MAX_BODY_BYTES
        return await self.app(scope, _BoundedBody(request), send)


def _bearer(request: Request) -> str:
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not key.strip():
        raise AuthenticationError("Send an API key in the header `Authorization: Bearer KEY`.")
    return key.strip()


class _BoundedBody:
    """Raises HTTPException, the only kind that FastAPI lets through while it reads a body."""

    def __init__(self, request: Request) -> None:
        self._request, self._received_bytes, self._complete = request, 0, False

    async def __call__(self) -> Message:
        if self._complete:  # A streaming reply is listening for a disconnect.
            return await self._request.receive()
        self._check(int(self._request.headers.get("content-length", 0)))
        with anyio.move_on_after(MAX_SILENCE_SECONDS):
            message = await self._request.receive()
            self._received_bytes += len(message.get("body", b""))
            self._complete = not message.get("more_body")
            self._check(self._received_bytes)
            return message
        raise HTTPException(408, f"No more of the body came for {MAX_SILENCE_SECONDS} seconds.")

    def _check(self, size_bytes: int) -> None:
        if size_bytes > (limit := self._request.state.max_body_bytes):
            raise HTTPException(413, f"The body is larger than the {limit:,} bytes that this route takes.")
