from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from waferscreen.api.parameters import Id, RevisionNumber, TheCaller, TheService
from waferscreen.api.replies import JSON
from waferscreen.api.routes import wafers as api
from waferscreen.ingest import rescore
from waferscreen.ingest.dispositions import DispositionRequest, dispose
from waferscreen.outputs.json_text import json_columns
from waferscreen.results import maps, wafers
from waferscreen.web import views
from waferscreen.web.forms import TheForm, filled, see
from waferscreen.web.rendering import render

router = APIRouter(prefix="/wafers/{wafer_id}")
router.add_api_route("/tests", api.list_tests)
router.add_api_route("/values", api.get_values)
router.add_api_route("/what-if", api.what_if)
# Fetching an ink map records it as issued, so here it takes a form's token.
router.add_api_route("/maps/{kind}", api.get_map, methods=["POST"])

_DIES_PER_PAGE = 50


@router.get("")
def show_wafer(
    request: Request,
    service: TheService,
    caller: TheCaller,
    wafer_id: Id,
    revision: RevisionNumber = None,
    start: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> Response:
    state = wafers.get_state(service, caller, wafer_id, revision)
    flagged = views.flagged_dies(state)
    return render(
        request,
        "wafer.html",
        state=state,
        orientation=views.orientation(state),
        flagged=flagged.slice(start, _DIES_PER_PAGE).to_pylist(),
        flagged_count=len(flagged),
        start=start,
        revisions=wafers.list_revisions(service, caller, wafer_id),
        issued=maps.list_issued_maps(service, caller, wafer_id),
    )


@router.get("/map")
def get_map_data(
    service: TheService, caller: TheCaller, wafer_id: Id, revision: RevisionNumber = None, brief: bool = False
) -> Response:
    table = views.map_table(wafers.get_state(service, caller, wafer_id, revision), brief)
    return Response(json_columns(table), media_type=JSON)


@router.post("/dispositions")
def dispose_of_wafer(service: TheService, caller: TheCaller, wafer_id: Id, form: TheForm) -> Response:
    dispose(service, caller, wafer_id, None, filled(DispositionRequest, form))
    return see(f"/wafers/{wafer_id}")


@router.post("/rescore")
def rescore_wafer(service: TheService, caller: TheCaller, wafer_id: Id) -> Response:
    rescore.rescore_wafer(service, caller, wafer_id)
    return see(f"/wafers/{wafer_id}#revisions")
