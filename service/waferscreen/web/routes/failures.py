import shutil
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field, Json
from starlette.datastructures import UploadFile

from waferscreen.api.parameters import Id, TheCaller, TheService
from waferscreen.api.routes import products as api
from waferscreen.readers.containers import Upload
from waferscreen.records import WithdrawalRequest
from waferscreen.results import failures
from waferscreen.results.failure_lists import MAX_FAILURES_PER_FILE, match_failures
from waferscreen.store.paging import Paging
from waferscreen.web.forms import TheForm, filled, see
from waferscreen.web.rendering import address, render
from waferscreen_model.errors import InputError

router = APIRouter()
_OF_PRODUCT, _OF_DIE = "/products/{product}/failures", "/wafers/{wafer_id}/dies/{row}/failures"
router.add_api_route(_OF_PRODUCT + ".csv", api.export_failures)


class _Matched(BaseModel):
    reports: Json[Annotated[list[failures.DieReport], Field(max_length=MAX_FAILURES_PER_FILE)]]


@router.get(_OF_PRODUCT)
def show_failures(
    request: Request,
    service: TheService,
    caller: TheCaller,
    product: str,
    cursor: str = "",
    recorded: int | None = None,
    already_known: int = 0,
) -> Response:
    return render(
        request,
        "failures.html",
        product=product,
        page=failures.list_failures(service, caller, product, Paging(cursor=cursor)),
        count=failures.count_failures(service, caller, product),
        recorded=recorded,
        already_known=already_known,
    )


@router.post(_OF_PRODUCT + "/preview")
def preview_failures(request: Request, service: TheService, caller: TheCaller, product: str, form: TheForm) -> Response:
    file, report = form.get("file"), filled(failures.FailureReport, form)
    if not isinstance(file, UploadFile) or not file.filename:
        raise InputError("Choose the file that lists the failed dies.")
    with service.spool() as folder:
        upload = Upload(folder / "failures", file.filename)
        with upload.path.open("wb") as stream:
            shutil.copyfileobj(file.file, stream)
        rows = match_failures(service, caller, product, [upload], report)
    reports = [dict(row.report) for row in rows if row.report]
    return render(request, "failure_preview.html", product=product, rows=rows, reports=reports)


@router.post(_OF_PRODUCT)
def record_matched_failures(service: TheService, caller: TheCaller, product: str, form: TheForm) -> Response:
    counts = failures.record_reports(service, caller, filled(_Matched, form).reports)
    return see(address("products", product, "failures", **dict(counts)))


@router.post(_OF_DIE)
def record_failure(service: TheService, caller: TheCaller, wafer_id: Id, row: Id, form: TheForm) -> Response:
    caller.require("decide")
    if not form.get("source"):
        raise InputError("Say where the failure was found, such as a customer return or burn-in.")
    failures.record_failure(service, caller, wafer_id, row, filled(failures.FailureReport, form))
    return see(address("wafers", wafer_id, "dies", row) + "#similar")


@router.post(_OF_DIE + "/{failure_id}/withdraw")
def withdraw_failure(
    service: TheService, caller: TheCaller, wafer_id: Id, row: Id, failure_id: Id, form: TheForm
) -> Response:
    failures.withdraw_failure(service, caller, wafer_id, row, failure_id, filled(WithdrawalRequest, form))
    return see(address("wafers", wafer_id, "dies", row) + "#dispositions")
