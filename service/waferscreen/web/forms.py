"""What a browser sends: forms, checked against cross-site requests, and filters with blank fields."""

import hmac
from collections.abc import AsyncIterator, Mapping
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData

from waferscreen.errors import ForbiddenError
from waferscreen.runtime.settings import MEGABYTE

_Model = TypeVar("_Model", bound=BaseModel)

_MAX_UPLOAD_BYTES = 16 * MEGABYTE


async def checked_form(request: Request) -> AsyncIterator[FormData]:
    """Every page's route depends on this, so that none can forget the token."""
    if request.method == "GET":
        yield FormData()
        return
    if hasattr(request.state, "caller"):
        request.state.max_body_bytes = _MAX_UPLOAD_BYTES
    async with request.form(max_files=1, max_fields=20) as form:
        sent, own = str(form.get("token")).encode(errors="replace"), request.state.session.token.encode()
        # A site on another port of this host can plant a cookie, and with it a token that it knows.
        is_foreign = request.headers.get("sec-fetch-site", "same-origin") != "same-origin"
        if is_foreign or not hmac.compare_digest(sent, own):
            raise ForbiddenError("The form is out of date or came from another site. Reload its page and try again.")
        yield form


TheForm = Annotated[FormData, Depends(checked_form)]


def filled(model: type[_Model], fields: Mapping[str, Any]) -> _Model:
    """A field left blank takes its default."""
    try:
        return model.model_validate({name: fields[name] for name in model.model_fields if fields.get(name)})
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


def see(address: str) -> RedirectResponse:
    """The reply to a form, which a reload then does not send again."""
    return RedirectResponse(address, 303)
