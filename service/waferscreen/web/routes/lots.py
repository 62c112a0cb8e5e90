from fastapi import APIRouter, Request, Response

from waferscreen.api.parameters import Id, TheCaller, TheService
from waferscreen.api.routes import lots as api
from waferscreen.ingest import rescore
from waferscreen.products.catalog import list_products
from waferscreen.results import lots
from waferscreen.results.wafers import get_state
from waferscreen.store.lots import LotFilter
from waferscreen.store.paging import Paging
from waferscreen.web.forms import filled, see
from waferscreen.web.rendering import render
from waferscreen.web.views import orientation

router = APIRouter()
router.add_api_route("/lots/{lot_id}/stack", api.get_stacked_map)

_LOTS_PER_PAGE = 50


@router.get("/")
def show_lots(request: Request, service: TheService, caller: TheCaller, cursor: str = "") -> Response:
    wanted = filled(LotFilter, {name: value.strip() for name, value in request.query_params.items()})
    page = lots.list_lots(service, caller, wanted, Paging(limit=_LOTS_PER_PAGE, cursor=cursor))
    return render(request, "lots.html", page=page, products=list_products(service, caller))


@router.get("/lots/{lot_id}")
def show_lot(request: Request, service: TheService, caller: TheCaller, lot_id: Id) -> Response:
    lot = lots.get_lot(service, caller, lot_id)
    mapped = next((wafer for wafer in lot.wafers if wafer.located), None)
    lie = orientation(get_state(service, caller, mapped.id)) if mapped else None
    return render(request, "lot.html", lot=lot, orientation=lie)


@router.post("/lots/{lot_id}/close")
def close_lot(service: TheService, caller: TheCaller, lot_id: Id) -> Response:
    rescore.close_lot(service, caller, lot_id)
    return see(f"/lots/{lot_id}")
