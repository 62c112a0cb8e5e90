"""A browser's session: a signed cookie that names a key by its fingerprint, so that it dies with the key."""

import secrets
from dataclasses import dataclass, field

from fastapi import Request, Response
from itsdangerous import BadData, URLSafeTimedSerializer

from waferscreen.access.keys import session_secret

COOKIE = "waferscreen_session"
LIFETIME_SECONDS = 12 * 3600


@dataclass(frozen=True)
class Session:
    fingerprint: str = ""
    """Blank until the sign-in, whose form needs a token too."""
    token: str = field(default_factory=secrets.token_urlsafe)
    """Every form sends it back. Another site can make the browser send the cookie, but cannot read this."""


def read_session(request: Request) -> Session:
    """A new, anonymous one if the cookie is missing, altered or too old."""
    try:
        return Session(*_signer(request).loads(request.cookies.get(COOKIE, ""), max_age=LIFETIME_SECONDS))
    except BadData:
        return Session()


def keep_session(request: Request, response: Response, session: Session) -> Response:
    value = _signer(request).dumps([session.fingerprint, session.token])
    # Lax, not strict, so that a link in an alert or a mail opens its page.
    response.set_cookie(COOKIE, value, secure=request.url.scheme == "https", httponly=True, samesite="lax")
    return response


def _signer(request: Request) -> URLSafeTimedSerializer:
    return URLSafeTimedSerializer(session_secret(request.app.state.service), salt=COOKIE)
