"""What a browser sends: forms, checked against cross-site requests, and filters with blank fields."""

import hmac
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData

from waferscreen.errors import ForbiddenError
from waferscreen.results.failures import count_failed
from waferscreen.runtime.settings import MEGABYTE
from waferscreen.web.figures import counted
from waferscreen.web.rendering import render

_Model = TypeVar("_Model", bound=BaseModel)

SIGN_IN = "/sign-in"
_MAX_UPLOAD_BYTES = 16 * MEGABYTE
_MAX_FIELDS = 2000
# A letter after the one slash: browsers read "//", "/\" and the same with a tab between as another host.
_OWN_PAGE = re.compile(r"/([a-z?][!-~]*)?")


class StaleFormError(ForbiddenError):
    """The form's token is not the session's."""


async def checked_form(request: Request) -> AsyncIterator[FormData]:
    """Every page's route depends on this, so that none can forget the token."""
    if request.method == "GET":
        yield FormData()
        return
    if hasattr(request.state, "caller"):
        request.state.max_body_bytes = _MAX_UPLOAD_BYTES
    async with request.form(max_files=1, max_fields=_MAX_FIELDS, max_part_size=_MAX_UPLOAD_BYTES) as form:
        sent, own = str(form.get("token")).encode(errors="replace"), request.state.session.token.encode()
        # A site on another port of this host can plant a cookie, and with it a token that it knows.
        is_foreign = request.headers.get("sec-fetch-site", "same-origin") != "same-origin"
        request.state.typed = [] if is_foreign else _typed(request, form)
        # A form whose sign-in has ended is sent on to the sign-in page, where without a key it changes nothing.
        is_passed_on = request.scope["path"] == SIGN_IN and "key" not in form
        if is_foreign or not (is_passed_on or hmac.compare_digest(sent, own)):
            raise StaleFormError("The form is out of date or came from another site.")
        yield form


TheForm = Annotated[FormData, Depends(checked_form)]


def _typed(request: Request, form: FormData) -> list[tuple[str, str]]:
    """The fields that a page may offer to send again. Over plain HTTP, only the origin tells of another site."""
    if "origin" in request.headers and urlsplit(request.headers["origin"]).netloc != request.headers.get("host"):
        return []
    texts = ((name, value) for name, value in form.multi_items() if isinstance(value, str))
    return [(name, value) for name, value in texts if name not in ("token", "key")]


def ask_first(request: Request, form: FormData, question: str, why: str, button: str, **changed: object) -> Response:
    """A page that sends the same form again, with `confirmed` or with the fields that are `changed`."""
    changed = changed or {"confirmed": "yes"}
    fields = [(name, value) for name, value in form.multi_items() if name not in ("token", *changed)]
    return render(
        request, "confirm.html", question=question, why=why, button=button, fields=[*fields, *changed.items()]
    )


def ask_about_failures(request: Request, form: FormData, released: Sequence[tuple[int, int | None]]) -> Response | None:
    """The question, if the form is a release that would ship a confirmed failure and has not been confirmed."""
    if form.get("action") != "release" or "confirmed" in form:
        return None
    if not (count := count_failed(request.app.state.service, request.state.caller, released)):
        return None
    why = f"This would make {counted(count, 'die')} with a confirmed failure good on the next ink map."
    return ask_first(request, form, "Release a confirmed failure?", why, "Release anyway")


def filled(model: type[_Model], fields: Mapping[str, Any]) -> _Model:
    """A field left blank takes its default."""
    try:
        return model.model_validate({name: fields[name] for name in model.model_fields if fields.get(name)})
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


def filter_on_screen(model: type[_Model], request: Request) -> _Model:
    """A day in the second box is included, so that one day in both means that day."""
    fields = {name: value.strip() for name, value in request.query_params.items()}
    with suppress(ValueError, OverflowError):
        fields["until"] = str(date.fromisoformat(fields.get("until", "")) + timedelta(days=1))
    return filled(model, fields)


def own_page(address: str) -> str:
    return address if _OWN_PAGE.fullmatch(address) else "/"


def see(address: str) -> RedirectResponse:
    """The reply to a form, which a reload then does not send again."""
    return RedirectResponse(address, 303)
