"""Every error leaves as an RFC 9457 problem document."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from waferscreen import errors
from waferscreen.runtime.logs import REQUEST_ID
from waferscreen_model.errors import LimitError, WaferscreenError

_log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_SECONDS = 5
_STATUSES: Mapping[type[Exception], int] = {
    errors.AuthenticationError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    LimitError: 413,
    errors.BusyError: 429,
    errors.UnavailableError: 503,
    WaferscreenError: 422,
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    request_id: str | None


def describe(error: Exception) -> Problem:
    """Only our own messages are passed on. Any other might hold a path, a query or a measurement."""
    if isinstance(error, HTTPException):
        return _problem(error.status_code, str(error.detail))
    if isinstance(error, RequestValidationError):
        return _problem(422, errors.describe_faults(error.errors()))
    if isinstance(error, WaferscreenError):
        return _problem(next(status for kind, status in _STATUSES.items() if isinstance(error, kind)), str(error))
    if isinstance(error, ClientDisconnect):
        return _problem(400, "The connection closed before the body was complete.")
    if isinstance(error, OSError) and error.errno:
        _log.error("Storage failed: %s", error)
        return _problem(503, f"The service cannot use its disk ({error.strerror}); try again.")
    _log.error("Unexpected error", exc_info=error)
    return _problem(500, "An unexpected error; the service's log has it under this request id.")


def respond(error: Exception) -> Response:
    problem = describe(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if problem.status in (429, 503):
        headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
    if problem.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def _problem(status: int, detail: str) -> Problem:
    printable = detail.encode(errors="replace").decode()
    return Problem(title=HTTPStatus(status).phrase, status=status, detail=printable, request_id=REQUEST_ID.get())
