import shutil

from fastapi import APIRouter, Request, Response
from starlette.datastructures import UploadFile

from waferscreen.api.parameters import TheCaller, TheService
from waferscreen.api.routes import products as api
from waferscreen.products import models
from waferscreen.products.catalog import list_products
from waferscreen.readers.containers import Upload
from waferscreen.results import failure_lists, failures
from waferscreen.store.paging import Paging
from waferscreen.web.forms import TheForm, filled, see
from waferscreen.web.rendering import address, render
from waferscreen_model.errors import InputError

router = APIRouter(prefix="/products")
router.add_api_route("/{product}/models/{version}/report", api.get_training_report)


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
    return render(
        request,
        "models.html",
        product=product,
        versions=versions,
        manifest=models.get_manifest(service, caller, product, version),
        activations=models.list_activations(service, caller, product),
        yields=[lot.model_dump(mode="json") for lot in models.realized_yield(service, caller, product)],
    )


@router.get("/{product}/failures")
def show_failures(
    request: Request,
    service: TheService,
    caller: TheCaller,
    product: str,
    cursor: str = "",
    recorded: int | None = None,
    already_known: int = 0,
) -> Response:
    page = failures.list_failures(service, caller, product, Paging(cursor=cursor))
    return render(request, "failures.html", product=product, page=page, recorded=recorded, already_known=already_known)


@router.post("/{product}/failures")
def record_failures(service: TheService, caller: TheCaller, product: str, form: TheForm) -> Response:
    file, report = form.get("file"), filled(failures.FailureReport, form)
    if not isinstance(file, UploadFile) or not file.filename:
        raise InputError("Choose the file that lists the failed dies.")
    with service.spool() as folder:
        upload = Upload(folder / "failures", file.filename)
        with upload.path.open("wb") as stream:
            shutil.copyfileobj(file.file, stream)
        counts = failure_lists.record_failures(service, caller, product, [upload], report)
    return see(address("products", product, "failures", **dict(counts)))
