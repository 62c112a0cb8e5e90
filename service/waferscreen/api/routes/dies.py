import io
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Annotated

import pyarrow as pa
from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from waferscreen.api.parameters import Id, RevisionNumber, TheCaller, TheService
from waferscreen.api.replies import CSV_ONLY, attachment, csv_reply
from waferscreen.ingest.dispositions import DispositionRequest, SelectionRequest, dispose, dispose_of_dies
from waferscreen.outputs.tables import write_csv
from waferscreen.records import Listing, Page, StrictRecord, WithdrawalRequest
from waferscreen.results import dies, explaining, failures, insertions, similar, test_names
from waferscreen.screening.shipping import Disposition
from waferscreen.store.paging import Paging
from waferscreen.store.search import DieFilter

router = APIRouter(tags=["dies"])
_DIE = "/wafers/{wafer_id}/dies/{row}"


class ExportQuery(DieFilter, StrictRecord):
    pass


class DieQuery(Paging, ExportQuery):
    pass


@router.get("/dies")
def list_dies(service: TheService, caller: TheCaller, query: Annotated[DieQuery, Query()]) -> Page[dies.StoredDie]:
    """Each die's current result, the most recently scored wafer first."""
    return dies.list_dies(service, caller, dies.with_test_in_full(service, caller, query), query)


@router.get("/dies.csv", response_class=StreamingResponse, responses={200: {"content": {"text/csv": {}}}})
def export_dies(service: TheService, caller: TheCaller, query: Annotated[ExportQuery, Query()]) -> StreamingResponse:
    """Every match as CSV, in which no cell can run as a formula."""
    tables = dies.export_dies(service, caller, dies.with_test_in_full(service, caller, query))
    # The first is fetched here, while a refusal can still be a proper reply.
    return StreamingResponse(_csv(chain([next(tables)], tables)), headers=attachment("dies.csv"), media_type="text/csv")


@router.get("/tests")
def find_tests(service: TheService, caller: TheCaller, product: str | None = None, search: str = "") -> Listing[str]:
    """The active models' tests that have this name, this number or these parts of a name."""
    return Listing(items=test_names.matching_tests(search, test_names.known_tests(service, caller, product, search)))


@router.get(_DIE)
def get_die(
    service: TheService, caller: TheCaller, wafer_id: Id, row: Id, revision: RevisionNumber = None
) -> dies.DieDetail:
    """A die's result, neighbours, history, dispositions and confirmed failures."""
    return dies.get_die(service, caller, wafer_id, row, revision)


@router.get(_DIE + "/insertions")
def list_insertions(
    service: TheService, caller: TheCaller, wafer_id: Id, row: Id, revision: RevisionNumber = None
) -> Listing[insertions.DieAtInsertion]:
    """The die at each of its linked insertions, earliest first."""
    return Listing(items=insertions.list_insertions(service, caller, wafer_id, row, revision))


@router.get("/wafers/{wafer_id}/pairs")
def value_pairs(
    service: TheService, caller: TheCaller, wafer_id: Id, test: str, product: str, revision: RevisionNumber = None
) -> insertions.ValuePairs:
    """Each die's result for a test, beside its result at the earlier insertion `product`."""
    return insertions.value_pairs(service, caller, wafer_id, test, product, revision)


@router.get(_DIE + "/explanation")
def explain_die(
    service: TheService, caller: TheCaller, wafer_id: Id, row: Id, revision: RevisionNumber = None
) -> explaining.DieExplanation:
    """Measured against expected values for every test, for any scored die."""
    return explaining.explain_die(service, caller, wafer_id, row, revision)


@router.get(_DIE + "/reconstruction")
def reconstruct_die(
    service: TheService, caller: TheCaller, wafer_id: Id, row: Id, revision: RevisionNumber = None
) -> explaining.DieReconstruction:
    """The die after reverse diffusion, with each test's residual."""
    return explaining.reconstruct_die(service, caller, wafer_id, row, revision)


@router.get(_DIE + "/similar")
def list_similar_dies(
    service: TheService, caller: TheCaller, wafer_id: Id, row: Id, search: Annotated[similar.Search, Query()]
) -> similar.SimilarDies:
    """The shipped dies most like this one, by lot, from the newest wafers. `next_cursor` leads to older ones."""
    return similar.similar_dies(service, caller, wafer_id, row, search)


@router.get(_DIE + "/similar.csv", **CSV_ONLY)
def export_similar_dies(
    service: TheService, caller: TheCaller, wafer_id: Id, row: Id, search: Annotated[similar.Search, Query()]
) -> Response:
    found = similar.similar_dies(service, caller, wafer_id, row, search)
    rows = sorted((dict(die) for lot in found.lots for die in lot.dies), key=lambda die: -die["similarity"])
    return csv_reply("look-alikes.csv", list(similar.SimilarDie.model_fields), rows)


@router.post(_DIE + "/dispositions", status_code=201)
def dispose_of_die(
    service: TheService, caller: TheCaller, wafer_id: Id, row: Id, body: DispositionRequest
) -> Disposition:
    """Release or scrap a die."""
    return dispose(service, caller, wafer_id, row, body)


@router.post("/dies/dispositions", status_code=201)
def dispose_of_selection(service: TheService, caller: TheCaller, body: SelectionRequest) -> Listing[Disposition]:
    """Release or scrap several dies, or hold their wafers, with one comment: all of them, or none."""
    return Listing(items=dispose_of_dies(service, caller, body))


@router.post(_DIE + "/failures", status_code=201)
def record_failure(
    service: TheService, caller: TheCaller, wafer_id: Id, row: Id, body: failures.FailureReport
) -> failures.Recorded:
    """Record that the die was confirmed bad."""
    return failures.record_failure(service, caller, wafer_id, row, body)


@router.post(_DIE + "/failures/{failure_id}/withdraw")
def withdraw_failure(
    service: TheService, caller: TheCaller, wafer_id: Id, row: Id, failure_id: Id, body: WithdrawalRequest
) -> failures.WithdrawnFailure:
    """Take back a failure that was recorded by mistake."""
    return failures.withdraw_failure(service, caller, wafer_id, row, failure_id, body)


def _csv(tables: Iterable[pa.Table]) -> Iterator[bytes]:
    for index, table in enumerate(tables):
        stream = io.BytesIO()
        write_csv(table, stream, header=index == 0)
        yield stream.getvalue()
