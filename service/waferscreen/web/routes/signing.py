import re

from fastapi import APIRouter, Request, Response

from waferscreen.access.keys import authenticate, fingerprint
from waferscreen.api.parameters import TheService
from waferscreen.api.problems import describe
from waferscreen.errors import AuthenticationError, ForbiddenError
from waferscreen.web.forms import TheForm, see
from waferscreen.web.rendering import render
from waferscreen.web.session_auth import SIGN_IN
from waferscreen.web.sessions import COOKIE, Session, keep_session

router = APIRouter()

# A letter after the one slash: browsers read "//", "/\" and the same with a tab between as another host.
_OWN_PAGE = re.compile(r"/([a-z?][!-~]*)?")


@router.get(SIGN_IN)
def show_sign_in(request: Request) -> Response:
    page = render(request, "sign_in.html", refusal=None)
    return page if request.state.session.fingerprint else keep_session(request, page, request.state.session)


@router.post(SIGN_IN)
def sign_in(request: Request, service: TheService, form: TheForm) -> Response:
    key, wanted = str(form.get("key", "")).strip(), request.query_params.get("next", "")
    try:
        authenticate(service, key).require("read results")
    except (AuthenticationError, ForbiddenError) as error:
        return render(request, "sign_in.html", 403, refusal=describe(error).detail)
    return keep_session(request, see(wanted if _OWN_PAGE.fullmatch(wanted) else "/"), Session(fingerprint(key)))


@router.post("/sign-out")
def sign_out() -> Response:
    response = see(SIGN_IN)
    response.delete_cookie(COOKIE)
    return response
