from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from waferscreen.api.parameters import Id, RevisionNumber, TheCaller, TheService
from waferscreen.api.replies import JSON, attachment
from waferscreen.api.routes import wafers as api
from waferscreen.ingest import rescore
from waferscreen.ingest.dispositions import DispositionRequest, dispose
from waferscreen.outputs.json_text import json_columns
from waferscreen.outputs.tables import table_bytes
from waferscreen.outputs.wafer_files import Format
from waferscreen.results import maps, retested, wafers
from waferscreen.screening.outcomes import count_outcomes
from waferscreen.web import views
from waferscreen.web.forms import TheForm, ask_about_failures, ask_first, filled, see
from waferscreen.web.rendering import render

router = APIRouter(prefix="/wafers/{wafer_id}")
router.add_api_route("/tests", api.list_tests)
router.add_api_route("/values", api.get_values)
router.add_api_route("/what-if", api.try_yield)

_DIES_PER_PAGE = 50
_CHANGES_SHOWN = 200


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
    flagged, changed = views.flagged_dies(state), retested.changes_of(service, state)
    return render(
        request,
        "wafer.html",
        state=state,
        orientation=views.orientation(state),
        flagged=flagged.slice(start, _DIES_PER_PAGE).to_pylist(),
        flagged_count=len(flagged),
        start=start,
        counts=count_outcomes(state.outcomes),
        changed=changed.slice(0, _CHANGES_SHOWN).to_pylist(),
        changes=changed.select(["die_row", "retested", "changed"]).to_pydict(),
        revisions=wafers.list_revisions(service, caller, wafer_id),
        issued=maps.list_issued_maps(service, caller, wafer_id),
    )


@router.get("/map")
def get_map_data(
    service: TheService, caller: TheCaller, wafer_id: Id, revision: RevisionNumber = None, brief: bool = False
) -> Response:
    table = views.map_table(wafers.get_state(service, caller, wafer_id, revision), brief)
    return Response(json_columns(table), media_type=JSON)


@router.get("/{listed}.csv")
def export_list(
    service: TheService,
    caller: TheCaller,
    wafer_id: Id,
    listed: Literal["flagged", "changed"],
    revision: RevisionNumber = None,
) -> Response:
    state = wafers.get_state(service, caller, wafer_id, revision)
    table = views.flagged_dies(state) if listed == "flagged" else retested.changes_of(service, state)
    name = f"{state.record.file_stem}-r{state.revision.number}-{listed}.csv"
    return Response(table_bytes(table, "csv"), headers=attachment(name), media_type="text/csv")


@router.post("/maps/{kind}")
def download(
    request: Request, service: TheService, caller: TheCaller, wafer_id: Id, kind: Format, form: TheForm
) -> Response:
    """A form, since fetching an ink map records it as issued."""
    wafer = wafers.get_wafer(service, caller, wafer_id)
    if form.get("sequence", str(wafer.sequence)) == str(wafer.sequence):
        return api.get_map(service, caller, wafer_id, kind)
    why = (
        f"The wafer has changed since you opened its page. It is now at revision {wafer.revision} with the status "
        f"`{wafer.status}`, and {wafer.shipped:,} of its dies ship."
    )
    question = "The file is newer than the page that you saw"
    return ask_first(request, form, question, why, "Download the newer file", sequence=wafer.sequence)


@router.post("/dispositions")
def dispose_of_wafer(request: Request, service: TheService, caller: TheCaller, wafer_id: Id, form: TheForm) -> Response:
    asked = filled(DispositionRequest, form)
    if question := ask_about_failures(request, form, [(wafer_id, None)]):
        return question
    dispose(service, caller, wafer_id, None, asked)
    return see(f"/wafers/{wafer_id}")


@router.post("/rescore")
def rescore_wafer(service: TheService, caller: TheCaller, wafer_id: Id) -> Response:
    rescore.rescore_wafer(service, caller, wafer_id)
    return see(f"/wafers/{wafer_id}#revisions")
