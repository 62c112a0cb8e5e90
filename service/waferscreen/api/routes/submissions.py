from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from waferscreen.api.parameters import Accept, TheCaller, TheService
from waferscreen.api.replies import TABLE_CONTENT, table_reply
from waferscreen.api.uploads import documented_body, with_files
from waferscreen.ingest.receive import Hints, Received, submit
from waferscreen.ingest.reply import Submission, get_receipt
from waferscreen.ingest.withdraw import withdraw_submission
from waferscreen.readers.json_lot import JsonLot
from waferscreen.readers.options import UPLOAD_LIMITS
from waferscreen.records import StrictRecord, WithdrawalRequest
from waferscreen.results.dies import ScreenedDie

router = APIRouter(tags=["submissions"])


class SubmitQuery(Hints, StrictRecord):
    filename: str = Field(default="", description="What messages and the record call a body that is not multipart.")


class SubmissionReply(Submission):
    dies: list[ScreenedDie]


def json_lot_schemas() -> dict[str, Any]:
    return msgspec.json.schema_components([JsonLot], ref_template="#/components/schemas/{name}")[1]


@router.post(
    "/products/{product}/lots",
    status_code=201,
    response_model=SubmissionReply,
    responses={201: TABLE_CONTENT, 200: {"model": SubmissionReply, "description": "A repeat", **TABLE_CONTENT}},
    openapi_extra=documented_body(
        "application/octet-stream", **{"application/json": {"$ref": "#/components/schemas/JsonLot"}}
    ),
)
async def submit_lot(
    service: TheService,
    caller: TheCaller,
    request: Request,
    product: str,
    query: Annotated[SubmitQuery, Query()],
    accept: Accept = "",
) -> Response:
    """Screen and store a lot: STDF, CSV, Parquet, Arrow, xlsx or JSON, plain or compressed. Safe to repeat."""
    caller.require("submit lots", product)

    def screen(received: list[Received]) -> Response:
        submitted = submit(service, caller, product, received, Hints(**query.model_dump()))
        with service.metrics.stage("reply"):
            response = get_submission(service, caller, submitted.id, accept)
        response.status_code = 201 if submitted.is_new else 200
        return response

    return await with_files(request, UPLOAD_LIMITS.body_bytes, query.filename, screen)


@router.get("/submissions/{submission_id}", response_model=SubmissionReply, responses={200: TABLE_CONTENT})
def get_submission(service: TheService, caller: TheCaller, submission_id: str, accept: Accept = "") -> Response:
    """The reply to a submission again, with its wafers' current results."""
    receipt = get_receipt(service, caller, submission_id)
    response = table_reply(accept, receipt.dies, receipt.submission)
    response.headers["Location"] = f"/v1/submissions/{submission_id}"
    response.headers["X-Model-Version"] = receipt.submission.model_version
    return response


@router.post("/submissions/{submission_id}/withdraw")
def withdraw(service: TheService, caller: TheCaller, submission_id: str, body: WithdrawalRequest) -> Submission:
    """Take back a submission that was sent by mistake. Its wafers are screened again without it."""
    withdraw_submission(service, caller, submission_id, body)
    return get_receipt(service, caller, submission_id).submission
