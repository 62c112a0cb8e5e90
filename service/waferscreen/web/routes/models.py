import shlex

from fastapi import APIRouter, Request, Response

from waferscreen.api.parameters import RecentLots, TheCaller, TheService
from waferscreen.api.routes import products as api
from waferscreen.products import models
from waferscreen.products.catalog import get_product, list_products
from waferscreen.replays.candidates import compare_models
from waferscreen.web.forms import TheForm, ask_first, see
from waferscreen.web.rendering import address, render

router = APIRouter(prefix="/products")
router.add_api_route("/{product}/models/{version}/report", api.get_training_report)

_STORED_WAFERS = "New wafers are screened with it at once. Stored wafers keep their model until they are rescored."


@router.get("")
def show_products(request: Request, service: TheService, caller: TheCaller) -> Response:
    caller.require("read results")
    products = list_products(service, caller)
    if len(products) == 1:
        return see(address("products", products[0].name))
    return render(request, "products.html", products=products)


@router.get("/{product}")
def show_models(request: Request, service: TheService, caller: TheCaller, product: str, version: str = "") -> Response:
    versions = models.list_models(service, caller, product)
    version = version or max(versions, key=lambda model: model.active).version
    activations = models.list_activations(service, caller, product)
    return render(
        request,
        "models.html",
        product=product,
        settings=get_product(service, caller, product),
        versions=versions,
        manifest=models.get_manifest(service, caller, product, version),
        activations=activations,
        standing=models.standing_activations(activations),
        retrain=shlex.join(["waferscreen", "retrain", product]),
        yields=[lot.model_dump(mode="json") for lot in models.realized_yield(service, caller, product)],
    )


@router.get("/{product}/models/{version}/comparison")
def show_comparison(
    request: Request, service: TheService, caller: TheCaller, product: str, version: str, lots: RecentLots = 3
) -> Response:
    found = compare_models(service, caller, product, version, lots)
    return render(request, "comparison.html", product=product, lots=lots, **dict(found))


@router.post("/{product}/models/{version}/activate")
def activate_model(
    request: Request, service: TheService, caller: TheCaller, product: str, version: str, form: TheForm
) -> Response:
    caller.require("administer", product)
    if "confirmed" not in form:
        return ask_first(request, form, f"Activate model {version}?", _STORED_WAFERS, "Activate")
    models.activate(service, caller, product, version)
    return see(address("products", product))


@router.post("/{product}/rollback")
def roll_back(request: Request, service: TheService, caller: TheCaller, product: str, form: TheForm) -> Response:
    caller.require("administer", product)
    if "confirmed" not in form:
        return ask_first(request, form, "Go back to the model that was active before?", _STORED_WAFERS, "Roll back")
    models.roll_back(service, caller, product, str(form.get("active", "")))
    return see(address("products", product))
