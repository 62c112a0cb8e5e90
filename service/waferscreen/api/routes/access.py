from typing import Annotated

from fastapi import APIRouter, Query

from waferscreen.access import audit, keys
from waferscreen.api.parameters import TheCaller, TheService
from waferscreen.records import Listing, Page
from waferscreen.store.paging import Paging

router = APIRouter(tags=["access"])


class AuditQuery(Paging):
    product: str | None = None


@router.get("/keys")
def list_keys(service: TheService, caller: TheCaller) -> Listing[keys.Key]:
    return Listing(items=keys.list_keys(service, caller))


@router.post("/keys", status_code=201)
def create_key(service: TheService, caller: TheCaller, body: keys.KeyRequest) -> keys.NewKey:
    """The reply is the only place where the key is ever shown."""
    return keys.create_key(service, caller, body)


@router.delete("/keys/{name}")
def revoke_key(service: TheService, caller: TheCaller, name: str) -> keys.Key:
    return keys.revoke_key(service, caller, name)


@router.get("/audit")
def list_audit_log(
    service: TheService, caller: TheCaller, query: Annotated[AuditQuery, Query()]
) -> Page[audit.AuditEntry]:
    """Every change, newest first."""
    return audit.list_entries(service, caller, query.product, query)
