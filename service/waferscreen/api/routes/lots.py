from typing import Annotated

from fastapi import APIRouter, Query, Response

from waferscreen.api.parameters import Accept, Id, TheCaller, TheService
from waferscreen.api.replies import TABLE_CONTENT, table_reply
from waferscreen.ingest import dispositions, rescore
from waferscreen.ingest.reply import WaferReceipt
from waferscreen.records import Listing, Page, StrictRecord
from waferscreen.results import lots, probe_faults
from waferscreen.screening.shipping import Disposition
from waferscreen.store.lots import LotFilter
from waferscreen.store.paging import Paging

router = APIRouter(prefix="/lots", tags=["lots"])


class LotQuery(Paging, LotFilter, StrictRecord):
    pass


@router.get("")
def list_lots(service: TheService, caller: TheCaller, query: Annotated[LotQuery, Query()]) -> Page[lots.LotRecord]:
    """Those with a held wafer first, then the most recently changed."""
    return lots.list_lots(service, caller, query, query)


@router.get("/{lot_id}")
def get_lot(service: TheService, caller: TheCaller, lot_id: Id) -> lots.LotDetail:
    """Its wafers, the tests behind its screens, and its loss by cause and by site."""
    return lots.get_lot(service, caller, lot_id)


@router.get("/{lot_id}/stack", response_model=dict[str, list[int]], responses={200: TABLE_CONTENT})
def get_stacked_map(service: TheService, caller: TheCaller, lot_id: Id, accept: Accept = "") -> Response:
    """Counts by position over the lot's wafers, with a list for each column."""
    return table_reply(accept, lots.stacked_map(service, caller, lot_id))


@router.get("/{lot_id}/probe-faults")
def list_probe_faults(service: TheService, caller: TheCaller, lot_id: Id) -> Listing[probe_faults.ProbeFault]:
    """Positions and sites that a contact test screens wafer after wafer."""
    return Listing(items=probe_faults.find_probe_faults(service, caller, lot_id))


@router.post("/{lot_id}/dispositions", status_code=201)
def dispose_of_lot(
    service: TheService, caller: TheCaller, lot_id: Id, body: dispositions.LotRequest
) -> Listing[Disposition]:
    """Hold or scrap every wafer, and hold those that come later; or release the wafers that are held."""
    return Listing(items=dispositions.dispose_of_lot(service, caller, lot_id, body))


@router.post("/{lot_id}/close")
def close_lot(service: TheService, caller: TheCaller, lot_id: Id) -> Listing[WaferReceipt]:
    """Apply Z-PAT, now that every wafer is in."""
    return Listing(items=rescore.close_lot(service, caller, lot_id))


@router.post("/{lot_id}/rescore")
def rescore_lot(service: TheService, caller: TheCaller, lot_id: Id) -> Listing[WaferReceipt]:
    """Screen its wafers again with the product's active model and current recipe."""
    return Listing(items=rescore.rescore_lot(service, caller, lot_id))
