"""Named keys. A key is 256 random bits, so one SHA-256 hides it as well as a slow password hash would."""

import hashlib
import hmac
import secrets
from datetime import datetime
from typing import Annotated

from pydantic import Field

from waferscreen.access import audit
from waferscreen.access.callers import Caller, Role
from waferscreen.errors import AuthenticationError, ConflictError, ForbiddenError, NotFoundError
from waferscreen.records import Comment, Signed, StrictRecord
from waferscreen.runtime.service import Service
from waferscreen.store.rows import find_row, find_rows, insert_new, update_rows
from waferscreen.store.tables import installation, keys, now

_FROM_SETTINGS = Caller("setting:admin", "admin")


class KeyRequest(StrictRecord):
    name: Annotated[str, Field(pattern=r"^\w[\w.@ -]*$", max_length=100)]
    role: Role
    products: Annotated[list[Comment], Field(min_length=1)] | None = None


class Key(Signed):
    name: str
    role: Role
    products: list[str] | None
    revoked_at: datetime | None


class NewKey(Key):
    key: str
    """Shown only this once."""


def fingerprint(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def authenticate(service: Service, key: str) -> Caller:
    return recognize(service, fingerprint(key))


def recognize(service: Service, sha256: str) -> Caller:
    """The holder of the key with that fingerprint. Looked up each time, so revoking acts at once on every replica."""
    admin_key = service.settings.admin_key
    if admin_key and hmac.compare_digest(sha256, fingerprint(admin_key.get_secret_value())):
        return _FROM_SETTINGS
    with service.database.reading() as connection:
        row = find_row(connection, keys, sha256=sha256, revoked_at=None)
    if row is None:
        raise AuthenticationError("The key is unknown or revoked.")
    return Caller(row.name, row.role, None if row.products is None else tuple(row.products))


def session_secret(service: Service) -> str:
    """Signs the pages' cookies; the same on every replica."""
    with service.database.reading() as connection:
        return str(find_rows(connection, installation)[0].session_secret)


def create_key(service: Service, caller: Caller, request: KeyRequest) -> NewKey:
    _require_keyholder(caller)
    key = f"ws_{secrets.token_urlsafe(32)}"
    with service.database.writing() as connection:
        if not insert_new(connection, keys, **request.model_dump(), sha256=fingerprint(key), created_by=caller.name):
            raise ConflictError(f"A key is or was named {request.name}. The records cite names, so choose another.")
        audit.record(connection, caller, "key.create", None, **request.model_dump())
        return NewKey.of(find_row(connection, keys, name=request.name), key=key)


def create_first_key(service: Service, caller: Caller) -> str | None:
    """An admin key for a new installation that has no other way in."""
    if service.settings.admin_key or any(key.role == "admin" for key in list_keys(service, caller)):
        return None
    try:
        return create_key(service, caller, KeyRequest(name="admin", role="admin")).key
    except ConflictError:  # Another replica made it and is showing it.
        return None


def list_keys(service: Service, caller: Caller) -> list[Key]:
    _require_keyholder(caller)
    with service.database.reading() as connection:
        return [Key.of(row) for row in find_rows(connection, keys)]


def revoke_key(service: Service, caller: Caller, name: str) -> Key:
    _require_keyholder(caller)
    with service.database.writing() as connection:
        if update_rows(connection, keys, {"revoked_at": now()}, name=name, revoked_at=None):
            audit.record(connection, caller, "key.revoke", None, name=name)
        row = find_row(connection, keys, name=name)
    if row is None:
        raise NotFoundError(f"No key is named {name}.")
    return Key.of(row)


def _require_keyholder(caller: Caller) -> None:
    caller.require("administer")
    if caller.products is not None:
        raise ForbiddenError(f"Key {caller.name} is limited to some products, so it cannot manage keys.")
