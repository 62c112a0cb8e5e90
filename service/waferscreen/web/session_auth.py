"""Checks the session cookie on page routes, and shows their errors as pages."""

from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from waferscreen.access.keys import recognize
from waferscreen.api import problems
from waferscreen.errors import AuthenticationError
from waferscreen.web.forms import SIGN_IN, StaleFormError
from waferscreen.web.rendering import render
from waferscreen.web.sessions import read_session

_NOT_PAGES = frozenset({"v1", "healthz", "readyz", "metrics", "openapi.json", "docs", "static"})
_HEADERS = {
    # Plotly styles its charts inline and draws heat maps as data images.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
}


class SessionAuth:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not _is_page(scope):
            return await self.app(scope, receive, send)
        request, started = Request(scope), False

        async def send_with_headers(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started, headers = True, MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            await run_in_threadpool(_recognize, request)
            return await self.app(scope, receive, send_with_headers)
        except Exception as error:
            if started:
                raise
            return await (await answer(request, error))(scope, receive, send_with_headers)


async def answer(request: Request, error: Exception) -> Response:
    """A page for a person; a problem document for the API and for a page's script."""
    if not _is_page(request.scope) or request.headers.get("accept") == "application/json":
        return problems.respond(error)
    if isinstance(error, AuthenticationError):
        return _to_sign_in(request)
    problem, typed = problems.describe(error), request.scope["state"].get("typed", [])
    may_resend = isinstance(error, StaleFormError)
    return render(request, "error.html", problem.status, problem=problem, fields=typed, may_resend=may_resend)


def _to_sign_in(request: Request) -> Response:
    """A form goes there whole, so that what was typed in it can be sent after the sign-in."""
    path = quote(request.scope["path"])
    if request.method == "POST" and request.headers.get("content-length", "0") != "0":
        return RedirectResponse(f"{SIGN_IN}?{urlencode({'resend': path})}", 307)
    wanted = path + (f"?{request.url.query}" if request.url.query else "")
    comes_back = request.method == "GET" and wanted != "/"
    return RedirectResponse(SIGN_IN + (f"?{urlencode({'next': wanted})}" if comes_back else ""), 303)


def _is_page(scope: Scope) -> bool:
    """A mistyped address is one too."""
    return scope["path"].removeprefix("/").partition("/")[0] not in _NOT_PAGES


def _recognize(request: Request) -> None:
    """Set the request's caller from its cookie. If nobody is signed in, `KeyAuth` asks for a key next."""
    request.state.session = session = read_session(request)
    if session.fingerprint and request.scope["path"] != SIGN_IN:
        request.state.caller = recognize(request.app.state.service, session.fingerprint)
