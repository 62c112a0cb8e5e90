from typing import Annotated

from fastapi import APIRouter, Query

from waferscreen.api.parameters import TheCaller, TheService
from waferscreen.core import access, audit
from waferscreen.core.paging import Paging
from waferscreen.core.records import Listing, Page

router = APIRouter(tags=["access"])


class AuditQuery(Paging):
    product: str | None = None


@router.get("/keys")
def list_keys(service: TheService, caller: TheCaller) -> Listing[access.Key]:
    return Listing(items=access.list_keys(service, caller))


@router.post("/keys", status_code=201)
def create_key(service: TheService, caller: TheCaller, body: access.KeyRequest) -> access.NewKey:
    """The reply is the only place where the key is ever shown."""
    return access.create_key(service, caller, body)


@router.delete("/keys/{name}")
def revoke_key(service: TheService, caller: TheCaller, name: str) -> access.Key:
    return access.revoke_key(service, caller, name)


@router.get("/audit")
def list_audit_log(
    service: TheService, caller: TheCaller, query: Annotated[AuditQuery, Query()]
) -> Page[audit.AuditEntry]:
    """Every change, newest first."""
    return audit.list_entries(service, caller, query.product, query)
