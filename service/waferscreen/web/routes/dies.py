from fastapi import APIRouter, Request, Response

from waferscreen.api.parameters import Id, TheCaller, TheService
from waferscreen.api.routes import dies as api
from waferscreen.errors import BusyError, ConflictError, UnavailableError
from waferscreen.ingest.dispositions import DispositionRequest, dispose
from waferscreen.products.catalog import list_products
from waferscreen.results import dies, explaining, failures, similar
from waferscreen.results.wafers import get_state
from waferscreen.store.paging import Paging
from waferscreen.store.search import DieFilter
from waferscreen.web import views
from waferscreen.web.forms import TheForm, filled, see
from waferscreen.web.rendering import address, render
from waferscreen_model.detector.evidence import REASONS

router = APIRouter()
_DIE = "/wafers/{wafer_id}/dies/{row}"
router.add_api_route("/dies/export", api.export_dies)
router.add_api_route(_DIE + "/reconstruction", api.reconstruct_die)


@router.get("/dies")
def show_dies(request: Request, service: TheService, caller: TheCaller, cursor: str = "") -> Response:
    wanted = filled(DieFilter, request.query_params)
    page = dies.list_dies(service, caller, wanted, Paging(cursor=cursor))
    return render(request, "dies.html", page=page, wanted=wanted, products=list_products(service, caller))


@router.get("/dies/find")
def find_die(request: Request, service: TheService, caller: TheCaller) -> Response:
    """The die's page if only one matches, and otherwise the list."""
    wanted = filled(DieFilter, {name: value.strip() for name, value in request.query_params.items()})
    if not wanted.model_fields_set:
        return render(request, "find.html")
    match dies.list_dies(service, caller, wanted, Paging(limit=2)).items:
        case [die]:
            return see(address("wafers", die.wafer_id, "dies", die.die_row))
        case _:
            return see(address("dies", **dict(wanted)))


@router.get(_DIE)
def show_die(request: Request, service: TheService, caller: TheCaller, wafer_id: Id, row: Id) -> Response:
    detail = dies.get_die(service, caller, wafer_id, row)
    revision = detail.wafer.revision
    state = get_state(service, caller, wafer_id, revision)
    found, trouble = None, ""
    if detail.die.score is not None:
        try:
            found = explaining.explain_die(service, caller, wafer_id, row, revision)
        except (BusyError, ConflictError, UnavailableError) as error:  # The die's record needs no measurements.
            trouble = str(error)
    return render(
        request,
        "die.html",
        **dict(detail),
        explanation=found,
        trouble=trouble,
        readings=views.leading_readings(found, detail.die.top_tests) if found else [],
        orientation=views.orientation(state),
        cleared=state.shipping.cleared[row],
        reasons=REASONS,
    )


@router.get(_DIE + "/similar")
def show_similar_dies(
    request: Request, service: TheService, caller: TheCaller, wafer_id: Id, row: Id, cursor: str = ""
) -> Response:
    """A part of the die's page, which its script fetches because the search takes seconds."""
    found = similar.similar_dies(service, caller, wafer_id, row, similar.Search(cursor=cursor))
    return render(request, "similar.html", found=found)


@router.post(_DIE + "/dispositions")
def dispose_of_die(service: TheService, caller: TheCaller, wafer_id: Id, row: Id, form: TheForm) -> Response:
    dispose(service, caller, wafer_id, row, filled(DispositionRequest, form))
    return see(address("wafers", wafer_id, "dies", row))


@router.post(_DIE + "/failures")
def record_failure(service: TheService, caller: TheCaller, wafer_id: Id, row: Id, form: TheForm) -> Response:
    failures.record_failure(service, caller, wafer_id, row, filled(failures.FailureReport, form))
    return see(address("wafers", wafer_id, "dies", row) + "#similar")
