from fastapi import APIRouter, Request, Response

from waferscreen.api.parameters import TheCaller, TheService
from waferscreen.ingest.reply import get_receipt
from waferscreen.ingest.withdraw import withdraw_submission
from waferscreen.records import WithdrawalRequest
from waferscreen.results.wafers import get_wafer
from waferscreen.web.forms import TheForm, filled, see
from waferscreen.web.rendering import address, render

router = APIRouter(prefix="/submissions/{submission_id}")


@router.get("")
def show_submission(request: Request, service: TheService, caller: TheCaller, submission_id: str) -> Response:
    submission = get_receipt(service, caller, submission_id).submission
    wafers = [get_wafer(service, caller, wafer.id) for wafer in submission.wafers]
    return render(request, "submission.html", submission=submission, wafers=wafers)


@router.post("/withdraw")
def withdraw(service: TheService, caller: TheCaller, submission_id: str, form: TheForm) -> Response:
    withdraw_submission(service, caller, submission_id, filled(WithdrawalRequest, form))
    return see(address("submissions", submission_id))
