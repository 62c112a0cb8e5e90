from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from waferscreen.api.parameters import Accept, Id, Limit, RevisionNumber, TargetYield, TheCaller, TheService
from waferscreen.api.replies import TABLE_CONTENT, attachment, table_reply
from waferscreen.ingest import dispositions, rescore
from waferscreen.ingest.reply import WaferReceipt
from waferscreen.outputs.wafer_files import MEDIA_TYPES, Format
from waferscreen.records import Listing, Page, StrictRecord
from waferscreen.results import explaining, maps, retested, wafers, what_if
from waferscreen.screening.shipping import Disposition, Status
from waferscreen.store.paging import Paging

router = APIRouter(tags=["wafers"])
_WAFER = "/wafers/{wafer_id}"


class WaferQuery(Paging, StrictRecord):
    product: str | None = None
    lot_key: str | None = None
    wf_key: str | None = None
    status: Status | None = None


@router.get("/changes")
def list_changes(
    service: TheService,
    caller: TheCaller,
    after: Annotated[int, Query(ge=0, lt=2**63)] = 0,
    product: str | None = None,
    limit: Limit = 500,
) -> wafers.Changes:
    """Wafers whose revision, hold or dispositions changed since `after`. Poll again with `next_after`."""
    return wafers.list_changes(service, caller, after, product, limit)


@router.get("/wafers")
def list_wafers(
    service: TheService, caller: TheCaller, query: Annotated[WaferQuery, Query()]
) -> Page[wafers.WaferRecord]:
    """The most recently scored first."""
    return wafers.list_wafers(service, caller, query, **query.model_dump(exclude={"limit", "cursor"}))


@router.get(_WAFER)
def get_wafer(service: TheService, caller: TheCaller, wafer_id: Id) -> wafers.WaferRecord:
    return wafers.get_wafer(service, caller, wafer_id)


@router.get(_WAFER + "/dies", response_model=dict[str, list[Any]], responses={200: TABLE_CONTENT})
def get_results(
    service: TheService, caller: TheCaller, wafer_id: Id, revision: RevisionNumber = None, accept: Accept = ""
) -> Response:
    """The result table, with a list for each column."""
    return table_reply(accept, wafers.get_state(service, caller, wafer_id, revision).standing_table)


@router.get(_WAFER + "/tests")
def list_tests(service: TheService, caller: TheCaller, wafer_id: Id) -> explaining.ModelTests:
    """The tests that the wafer was scored on."""
    return explaining.list_tests(service, caller, wafer_id)


@router.get(_WAFER + "/values")
def get_values(
    service: TheService, caller: TheCaller, wafer_id: Id, test: str, revision: RevisionNumber = None
) -> explaining.TestValues:
    """One test's measurements."""
    return explaining.values_of_test(service, caller, wafer_id, test, revision)


@router.get(_WAFER + "/what-if", name="what_if")
def try_yield(service: TheService, caller: TheCaller, wafer_id: Id, target_yield: TargetYield) -> what_if.WhatIf:
    """What another target yield would screen. Nothing changes."""
    return what_if.what_if(service, caller, wafer_id, target_yield)


@router.get(_WAFER + "/changed-dies", response_model=dict[str, list[Any]], responses={200: TABLE_CONTENT})
def get_changed_dies(
    service: TheService, caller: TheCaller, wafer_id: Id, revision: RevisionNumber = None, accept: Accept = ""
) -> Response:
    """The dies that a revision tested again or decided otherwise, with a list for each column."""
    return table_reply(accept, retested.changed_dies(service, caller, wafer_id, revision))


@router.get(_WAFER + "/revisions")
def list_revisions(service: TheService, caller: TheCaller, wafer_id: Id) -> Listing[wafers.RevisionRecord]:
    return Listing(items=wafers.list_revisions(service, caller, wafer_id))


@router.post(_WAFER + "/rescore")
def rescore_wafer(service: TheService, caller: TheCaller, wafer_id: Id) -> WaferReceipt:
    """Screen it again with the product's active model and current recipe."""
    return rescore.rescore_wafer(service, caller, wafer_id)


@router.get(_WAFER + "/dispositions")
def list_dispositions(service: TheService, caller: TheCaller, wafer_id: Id) -> Listing[Disposition]:
    return Listing(items=dispositions.list_dispositions(service, caller, wafer_id))


@router.post(_WAFER + "/dispositions", status_code=201)
def dispose_of_wafer(
    service: TheService, caller: TheCaller, wafer_id: Id, body: dispositions.DispositionRequest
) -> Disposition:
    """Hold or scrap a wafer, or release it from either."""
    return dispositions.dispose(service, caller, wafer_id, None, body)


@router.get(
    _WAFER + "/maps/{kind}",
    response_class=Response,
    responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
)
def get_map(service: TheService, caller: TheCaller, wafer_id: Id, kind: Format) -> Response:
    """An ink map (409 while it is withheld), the hold notice, a picture or the results."""
    file = maps.wafer_file(service, caller, wafer_id, kind)
    facts = {
        "X-Revision": str(file.wafer.revision),
        "X-Sequence": str(file.wafer.sequence),
        "X-Checksum-SHA256": file.sha256,
    }
    headers = facts | attachment(file.name) | {"Cache-Control": "no-store"}
    return Response(file.content, headers=headers, media_type=MEDIA_TYPES[kind])


@router.get(_WAFER + "/issued-maps")
def list_issued_maps(service: TheService, caller: TheCaller, wafer_id: Id) -> Listing[maps.IssuedMap]:
    return Listing(items=maps.list_issued_maps(service, caller, wafer_id))
