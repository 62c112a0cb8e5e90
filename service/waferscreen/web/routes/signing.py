from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Request, Response

from waferscreen.access.keys import authenticate, fingerprint
from waferscreen.api.parameters import TheService
from waferscreen.api.problems import describe
from waferscreen.errors import AuthenticationError, ForbiddenError
from waferscreen.web.forms import SIGN_IN, TheForm, own_page, see
from waferscreen.web.rendering import render
from waferscreen.web.sessions import COOKIE, Session, keep_session

router = APIRouter()


@router.get(SIGN_IN)
def show_sign_in(request: Request) -> Response:
    return _sign_in_page(request)


@router.post(SIGN_IN)
def sign_in(request: Request, service: TheService, form: TheForm) -> Response:
    """Also takes the forms that were sent after a sign-in had ended, and offers them again after the next."""
    unsent = str(form.get("unsent", ""))
    if "key" not in form:
        typed = request.state.typed
        return _sign_in_page(request, unsent=unsent or urlencode(typed)) if typed else see(SIGN_IN)
    key = str(form["key"]).strip()
    try:
        caller = authenticate(service, key)
        caller.require("read results")
    except (AuthenticationError, ForbiddenError) as error:
        return _sign_in_page(request, describe(error).detail, unsent)
    request.state.caller, request.state.session = caller, Session(fingerprint(key))
    reply = _offer_again(request, unsent) if unsent else see(own_page(request.query_params.get("next", "")))
    return keep_session(request, reply, request.state.session)


def _sign_in_page(request: Request, refusal: str = "", unsent: str = "") -> Response:
    page = render(request, "sign_in.html", 403 if refusal else 200, refusal=refusal, unsent=unsent)
    return page if request.state.session.fingerprint else keep_session(request, page, request.state.session)


def _offer_again(request: Request, unsent: str) -> Response:
    return render(
        request,
        "confirm.html",
        question="Send your form now?",
        why="Your sign-in had ended when you sent it, so nothing has been done yet.",
        button="Send it",
        action=own_page(request.query_params.get("resend", "")),
        fields=parse_qsl(unsent, keep_blank_values=True),
    )


@router.post("/sign-out")
def sign_out() -> Response:
    response = see(SIGN_IN)
    response.delete_cookie(COOKIE)
    return response
