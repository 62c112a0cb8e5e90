from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response
from fastapi.openapi.models import Example
from fastapi.responses import HTMLResponse

from waferscreen.api.parameters import Limit, RecentLots, TargetYield, TheCaller, TheService
from waferscreen.api.replies import CSV_ONLY, csv_reply
from waferscreen.api.uploads import documented_body, with_files
from waferscreen.ingest.receive import Received
from waferscreen.products import catalog, models, recipes
from waferscreen.readers.options import UPLOAD_LIMITS
from waferscreen.records import Listing, Page
from waferscreen.replays import candidates
from waferscreen.results import failure_lists, failures, what_if
from waferscreen.screening.recipe import Recipe
from waferscreen.store.bundles import MAX_BUNDLE_BYTES
from waferscreen.store.paging import Paging, every_item
from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.errors import InputError

router = APIRouter(prefix="/products", tags=["products"])

# The report came with the bundle, so it may neither run scripts nor fetch anything.
REPORT_HEADERS = {"Content-Security-Policy": "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"}
# The API page sends its example as it stands, and would make up one that sets everything. These change nothing.
_WHOLE_RECIPE = {"placeholder": Example(value={"replace this with": "the `recipe` from GET, with your changes"})}
_SOME_SETTINGS = {"no change": Example(value={})}


@router.get("")
def list_products(service: TheService, caller: TheCaller) -> Listing[catalog.Product]:
    return Listing(items=catalog.list_products(service, caller))


@router.get("/{product}/recipe")
def get_recipe(service: TheService, caller: TheCaller, product: str) -> recipes.RecipeVersion:
    return recipes.list_recipes(service, caller, product)[0]


@router.put("/{product}/recipe")
def set_recipe(
    service: TheService, caller: TheCaller, product: str, body: Annotated[Recipe, Body(openapi_examples=_WHOLE_RECIPE)]
) -> recipes.RecipeVersion:
    """Replace the whole recipe: a setting that is left out goes back to its default. To change a few, use PATCH."""
    return recipes.set_recipe(service, caller, product, body)


@router.patch("/{product}/recipe")
def update_recipe(
    service: TheService,
    caller: TheCaller,
    product: str,
    body: Annotated[dict[str, Any], Body(openapi_examples=_SOME_SETTINGS)],
) -> recipes.RecipeVersion:
    """Change only the settings given, such as `{"limits": {"pat_sigmas": 8}}`. Null brings back a default."""
    return recipes.update_recipe(service, caller, product, body)


@router.get("/{product}/recipes")
def list_recipes(service: TheService, caller: TheCaller, product: str) -> Listing[recipes.RecipeVersion]:
    return Listing(items=recipes.list_recipes(service, caller, product))


@router.get("/{product}/models")
def list_models(service: TheService, caller: TheCaller, product: str) -> Listing[models.ModelVersion]:
    return Listing(items=models.list_models(service, caller, product))


@router.post("/{product}/models", status_code=201, openapi_extra=documented_body("application/zip"))
async def upload_model(service: TheService, caller: TheCaller, request: Request, product: str) -> models.ModelVersion:
    """Check and keep a zip of a model folder. It is not used until it is activated."""
    caller.require("administer", product)

    def upload(received: list[Received]) -> models.ModelVersion:
        if len(received) > 1:
            raise InputError("Send the model folder as one zip file.")
        return models.upload_model(service, caller, received[0].path, product)

    return await with_files(request, MAX_BUNDLE_BYTES, "bundle.zip", upload)


@router.post("/{product}/models/{version}/activate")
def activate_model(
    service: TheService, caller: TheCaller, product: str, version: str, advisory_only: bool | None = None
) -> models.ModelVersion:
    """Warm the version, then swap to it. `advisory_only`, if given, is set in the recipe in the same step."""
    return models.activate(service, caller, product, version, advisory_only)


@router.get("/{product}/models/{version}/manifest")
def get_manifest(service: TheService, caller: TheCaller, product: str, version: str) -> Manifest:
    """Its tests, its calibration and the confirmed failures that it was given."""
    return models.get_manifest(service, caller, product, version)


@router.get("/{product}/models/{version}/report", response_class=HTMLResponse)
def get_training_report(service: TheService, caller: TheCaller, product: str, version: str) -> HTMLResponse:
    return HTMLResponse(models.training_report(service, caller, product, version), headers=REPORT_HEADERS)


@router.post("/{product}/rollback")
def roll_back(service: TheService, caller: TheCaller, product: str, active: str | None = None) -> models.ModelVersion:
    """Go back to the version that was active before this one. With `active`, only from that version."""
    return models.roll_back(service, caller, product, active)


@router.get("/{product}/models/{version}/comparison")
def compare_with_active_model(
    service: TheService, caller: TheCaller, product: str, version: str, lots: RecentLots = 3
) -> candidates.ModelComparison:
    """Screen the latest lots with this version and with the active one. Nothing changes."""
    return candidates.compare_models(service, caller, product, version, lots)


@router.get("/{product}/what-if")
def try_yield_on_lots(
    service: TheService, caller: TheCaller, product: str, target_yield: TargetYield, lots: RecentLots = 5
) -> what_if.ProductWhatIf:
    """What another target yield would screen in the latest lots. Nothing changes."""
    return what_if.product_what_if(service, caller, product, target_yield, lots)


@router.get("/{product}/activations")
def list_activations(service: TheService, caller: TheCaller, product: str) -> Listing[models.Activation]:
    return Listing(items=models.list_activations(service, caller, product))


@router.get("/{product}/yield")
def get_realized_yield(
    service: TheService, caller: TheCaller, product: str, limit: Limit = 500
) -> Listing[models.LotYield]:
    """Realized against calibrated yield for the latest lots, oldest first."""
    return Listing(items=models.realized_yield(service, caller, product, limit))


@router.get("/{product}/failures")
def list_failures(
    service: TheService, caller: TheCaller, product: str, paging: Annotated[Paging, Query()]
) -> Page[failures.Failure]:
    return failures.list_failures(service, caller, product, paging)


@router.get("/{product}/failures.csv", **CSV_ONLY)
def export_failures(service: TheService, caller: TheCaller, product: str) -> Response:
    found = every_item(partial(failures.list_failures, service, caller, product))
    rows = [one.model_dump(mode="json") | {"notes": "\n".join(note.comment for note in one.notes)} for one in found]
    return csv_reply("failures.csv", list(failures.Failure.model_fields), rows)


@router.post("/{product}/failures", status_code=201, openapi_extra=documented_body("text/csv"))
async def record_failures(
    service: TheService,
    caller: TheCaller,
    request: Request,
    product: str,
    report: Annotated[failures.FailureReport, Query()],
) -> failures.Recorded:
    """Record confirmed failures from a table of their id columns: all of them, or none."""
    caller.require("decide", product)

    def record(received: list[Received]) -> failures.Recorded:
        return failure_lists.record_failures(service, caller, product, [one.upload for one in received], report)

    return await with_files(request, UPLOAD_LIMITS.text_bytes, "failures", record)


@router.post("/{product}/failures/preview", openapi_extra=documented_body("text/csv"))
async def preview_failures(
    service: TheService,
    caller: TheCaller,
    request: Request,
    product: str,
    report: Annotated[failures.FailureReport, Query()],
) -> Listing[failure_lists.MatchedRow]:
    """The die that each row of the table matches, or why there is none. Nothing is recorded."""
    caller.require("decide", product)

    def match(received: list[Received]) -> list[failure_lists.MatchedRow]:
        return failure_lists.match_failures(service, caller, product, [one.upload for one in received], report)

    return Listing(items=await with_files(request, UPLOAD_LIMITS.text_bytes, "failures", match))
