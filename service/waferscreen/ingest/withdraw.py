"""Takes a submission out of its wafers. Its files, and the revisions that it was part of, stay on record."""

from itertools import pairwise
from typing import get_args

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.errors import NotFoundError
from waferscreen.ingest.commit import Task, commit, draft_all
from waferscreen.records import WithdrawalRequest
from waferscreen.runtime.service import Service
from waferscreen.screening.holds import DoubtCause
from waferscreen.store.database import Connection, Row
from waferscreen.store.history import WaferKey
from waferscreen.store.rows import find_row, insert_new
from waferscreen.store.tables import submissions, withdrawals
from waferscreen.store.wafers import revision_rows, wafers_of_submission


def withdraw_submission(service: Service, caller: Caller, submission_id: str, request: WithdrawalRequest) -> None:
    """Each of its wafers is screened again without it. Doing so twice changes nothing."""
    caller.require("decide")
    with service.database.reading() as connection:
        submission = find_row(connection, submissions, id=submission_id)
        if submission is None or not caller.covers(submission.product):
            raise NotFoundError(f"There is no submission {submission_id}.")
        tasks = [_task(connection, wafer, submission_id) for wafer in wafers_of_submission(connection, submission_id)]
    facts, product = {"submission_id": submission_id, "comment": request.comment}, submission.product

    def begin(connection: Connection) -> bool:
        if is_new := insert_new(connection, withdrawals, **facts, created_by=caller.name):
            audit.record(connection, caller, "lot.withdraw", product, **facts)
        return is_new

    with service.admission.work(0):
        commit(service, caller, product, draft_all(service, product, tasks), begin)


def _task(connection: Connection, wafer: Row, submission_id: str) -> Task:
    """The holds that came with the submission go with it, and doubts are looked for anew. Other holds last."""
    revisions = revision_rows(connection, wafer.id)
    causes = [set[str](), *({hold["cause"] for hold in revision.summary["holds"]} for revision in revisions)]
    brought = next(
        after - before
        for revision, (before, after) in zip(revisions, pairwise(causes), strict=True)
        if revision.submission_id == submission_id
    )
    key = WaferKey(wafer.lot_key, wafer.wf_key, wafer.population)
    return Task(key, "withdrawal", withdrawn=submission_id, lifted={*brought, *get_args(DoubtCause)})
