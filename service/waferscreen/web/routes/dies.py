from fastapi import APIRouter, Request, Response

from waferscreen.api.parameters import Id, RevisionNumber, TheCaller, TheService
from waferscreen.api.routes import dies as api
from waferscreen.errors import BusyError, ConflictError, UnavailableError
from waferscreen.ingest.dispositions import DispositionRequest, SelectionRequest, dispose, dispose_of_dies
from waferscreen.products.catalog import list_products
from waferscreen.results import dies, explaining, insertions, similar, test_names
from waferscreen.results.wafers import get_state
from waferscreen.store.paging import Paging
from waferscreen.store.search import DieFilter
from waferscreen.web import views
from waferscreen.web.figures import handy_unit
from waferscreen.web.forms import TheForm, ask_about_failures, filled, filter_on_screen, own_page, see
from waferscreen.web.rendering import address, render
from waferscreen_model.detector.evidence import REASONS
from waferscreen_model.errors import InputError

router = APIRouter()
_DIE = "/wafers/{wafer_id}/dies/{row}"
router.add_api_route("/dies/tests", api.find_tests)
router.add_api_route("/wafers/{wafer_id}/pairs", api.value_pairs)
router.add_api_route(_DIE + "/reconstruction", api.reconstruct_die)
router.add_api_route(_DIE + "/similar.csv", api.export_similar_dies)


@router.get("/dies")
def show_dies(request: Request, service: TheService, caller: TheCaller, cursor: str = "") -> Response:
    wanted, suggested = dies.with_test_in_full(service, caller, filter_on_screen(DieFilter, request)), []
    if wanted.test and wanted.test not in (
        known := test_names.known_tests(service, caller, wanted.product, wanted.test)
    ):
        suggested = test_names.matching_tests(wanted.test, known) or test_names.nearest_tests(wanted.test, known)
    return render(
        request,
        "dies.html",
        page=dies.list_dies(service, caller, wanted, Paging(cursor=cursor)),
        count=dies.count_dies(service, caller, wanted),
        most_counted=dies.MOST_COUNTED,
        wanted=wanted,
        suggested=suggested,
        products=list_products(service, caller),
    )


@router.get("/dies/export")
def export_dies(request: Request, service: TheService, caller: TheCaller) -> Response:
    return api.export_dies(service, caller, filter_on_screen(api.ExportQuery, request))


@router.get("/dies/find")
def find_die(request: Request, service: TheService, caller: TheCaller) -> Response:
    """The die's page if only one matches, and otherwise the list."""
    wanted = filter_on_screen(DieFilter, request)
    if not wanted.model_fields_set:
        return render(request, "find.html")
    match dies.list_dies(service, caller, wanted, Paging(limit=2)).items:
        case [die]:
            return see(address("wafers", die.wafer_id, "dies", die.die_row))
        case _:
            return see(address("dies", **request.query_params))


@router.get(_DIE)
def show_die(
    request: Request, service: TheService, caller: TheCaller, wafer_id: Id, row: Id, revision: RevisionNumber = None
) -> Response:
    detail = dies.get_die(service, caller, wafer_id, row, revision)
    state = get_state(service, caller, wafer_id, detail.revision)
    found, trouble = None, ""
    if detail.die.score is not None:
        try:
            found = explaining.explain_die(service, caller, wafer_id, row, detail.revision)
        except (BusyError, ConflictError, UnavailableError) as error:  # The die's record needs no measurements.
            trouble = str(error)
    readings = views.leading_readings(found, detail.die.top_tests) if found else []
    return render(
        request,
        "die.html",
        **dict(detail),
        explanation=found,
        trouble=trouble,
        readings=readings,
        insertions=insertions.list_insertions(service, caller, wafer_id, row, detail.revision),
        changes=views.leading_changes(found, readings) if found else [],
        units={one.test: handy_unit(one.measured, one.expected, one.unit) for one in readings},
        orientation=views.orientation(state),
        cleared=state.shipping.cleared[row],
        threshold=state.revision.summary.threshold,
        reasons=REASONS,
    )


@router.get(_DIE + "/similar")
def show_similar_dies(request: Request, service: TheService, caller: TheCaller, wafer_id: Id, row: Id) -> Response:
    """A part of the die's page, which its script fetches because the search takes seconds."""
    found = similar.similar_dies(service, caller, wafer_id, row, filled(similar.Search, request.query_params))
    return render(request, "similar.html", found=found)


@router.post(_DIE + "/dispositions")
def dispose_of_die(
    request: Request, service: TheService, caller: TheCaller, wafer_id: Id, row: Id, form: TheForm
) -> Response:
    asked = filled(DispositionRequest, form)
    if question := ask_about_failures(request, form, [(wafer_id, row)]):
        return question
    dispose(service, caller, wafer_id, row, asked)
    return see(address("wafers", wafer_id, "dies", row))


@router.post("/dies/dispositions")
def dispose_of_selection(request: Request, service: TheService, caller: TheCaller, form: TheForm) -> Response:
    ticked = (str(die).split(":") for die in form.getlist("die"))
    if not (chosen := [dict(zip(("wafer_id", "die_row", "sequence"), die, strict=False)) for die in ticked]):
        raise InputError("Tick the dies to act on first.")
    asked = filled(SelectionRequest, {**form, "dies": chosen})
    if question := ask_about_failures(request, form, [(d.wafer_id, d.die_row) for d in asked.dies]):
        return question
    made, back = dispose_of_dies(service, caller, asked), own_page(str(form.get("back")))
    return see(f"{back}{'&' if '?' in back else '?'}done={len(made)}")
