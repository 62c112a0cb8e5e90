from contextlib import suppress
from functools import partial

from fastapi import APIRouter, Request, Response

from waferscreen.api.parameters import Id, TheCaller, TheService
from waferscreen.api.replies import csv_reply
from waferscreen.api.routes import lots as api
from waferscreen.errors import ConflictError, UnavailableError
from waferscreen.ingest import dispositions, rescore
from waferscreen.products.catalog import list_products
from waferscreen.results import lots
from waferscreen.results.probe_faults import probe_faults_of
from waferscreen.results.wafers import get_state
from waferscreen.store.lots import LotFilter
from waferscreen.store.paging import Paging, every_item
from waferscreen.web.figures import counted
from waferscreen.web.forms import TheForm, ask_about_failures, ask_first, filled, filter_on_screen, see
from waferscreen.web.outcomes import STYLES
from waferscreen.web.rendering import render
from waferscreen.web.views import orientation

router = APIRouter()
router.add_api_route("/lots/{lot_id}/stack", api.get_stacked_map)

_LOTS_PER_PAGE = 50
_EXPORTED = ("product", "lot_key", "received_at", "closed_at", "wafer_count", "held_wafers", "dies")


@router.get("/")
def show_lots(request: Request, service: TheService, caller: TheCaller, cursor: str = "") -> Response:
    wanted = filter_on_screen(LotFilter, request)
    page = lots.list_lots(service, caller, wanted, Paging(limit=_LOTS_PER_PAGE, cursor=cursor))
    count = lots.count_lots(service, caller, wanted)
    return render(request, "lots.html", page=page, count=count, products=list_products(service, caller))


@router.get("/lots/export")
def export_lots(request: Request, service: TheService, caller: TheCaller) -> Response:
    found = list(every_item(partial(lots.list_lots, service, caller, filter_on_screen(LotFilter, request))))
    outcomes = dict.fromkeys((name for name in STYLES if any(name in lot.outcomes for lot in found)), 0)
    rows = [outcomes | lot.model_dump(mode="json", include=set(_EXPORTED)) | lot.outcomes for lot in found]
    return csv_reply("lots.csv", [*_EXPORTED, *outcomes], rows)


@router.get("/lots/{lot_id}")
def show_lot(request: Request, service: TheService, caller: TheCaller, lot_id: Id) -> Response:
    lot, faults = lots.get_lot(service, caller, lot_id), []
    mapped = next((wafer for wafer in lot.wafers if wafer.located), None)
    lie = orientation(get_state(service, caller, mapped.id)) if mapped else None
    with suppress(ConflictError, UnavailableError):  # A lot must stay open to a hold even if its model's file is lost.
        faults = probe_faults_of(service, lot)
    return render(request, "lot.html", lot=lot, orientation=lie, probe_faults=faults)


@router.post("/lots/{lot_id}/dispositions")
def dispose_of_lot(request: Request, service: TheService, caller: TheCaller, lot_id: Id, form: TheForm) -> Response:
    asked, lot = filled(dispositions.LotRequest, form), lots.get_lot(service, caller, lot_id)
    if asked.action == "scrap" and "confirmed" not in form and caller.may("decide"):
        why = f"None of its {counted(lot.wafer_count, 'wafer')} will ship. A scrap can be undone only wafer by wafer."
        return ask_first(request, form, f"Scrap lot {lot.lot_key}?", why, "Scrap lot")
    if question := ask_about_failures(request, form, [(one.id, None) for one in lot.wafers if one.status == "hold"]):
        return question
    dispositions.dispose_of_lot(service, caller, lot_id, asked)
    return see(f"/lots/{lot_id}")


@router.post("/lots/{lot_id}/close")
def close_lot(request: Request, service: TheService, caller: TheCaller, lot_id: Id, form: TheForm) -> Response:
    if "confirmed" not in form and caller.may("decide"):
        lot = lots.get_lot(service, caller, lot_id)
        why = (
            f"It has {counted(lot.wafer_count, 'wafer')}; close it once all are in. Closing applies Z-PAT, which "
            "screens more dies where the recipe makes it binding. A lot cannot be opened again."
        )
        return ask_first(request, form, f"Close lot {lot.lot_key}?", why, "Close lot")
    rescore.close_lot(service, caller, lot_id)
    return see(f"/lots/{lot_id}")


@router.post("/lots/{lot_id}/rescore")
def rescore_lot(service: TheService, caller: TheCaller, lot_id: Id) -> Response:
    rescore.rescore_lot(service, caller, lot_id)
    return see(f"/lots/{lot_id}")
