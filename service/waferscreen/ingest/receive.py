"""Takes in a lot's files: reads them, screens each wafer, keeps the files, and only then commits the results."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.ingest.commit import Arrival, Task, commit, draft_all
from waferscreen.ingest.draft import Draft
from waferscreen.readers.containers import Upload, inflated
from waferscreen.readers.merging import merge_key
from waferscreen.readers.options import UPLOAD_LIMITS, ReadOptions
from waferscreen.readers.reading import estimate_bytes, read
from waferscreen.runtime.admission import release_memory
from waferscreen.runtime.service import Service
from waferscreen.store.database import Connection
from waferscreen.store.files import flush_to_disk
from waferscreen.store.history import StoredFile, WaferKey
from waferscreen.store.measurements import stored_options
from waferscreen.store.products import Method, current_method
from waferscreen.store.rows import find_row, insert_new, insert_row
from waferscreen.store.tables import submission_files, submissions
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Wafer

_GZIP_MAGIC = b"\x1f\x8b"


@dataclass(frozen=True)
class Received:
    """A file that has arrived whole."""

    path: Path
    file: StoredFile

    @property
    def upload(self) -> Upload:
        return Upload(self.path, self.file.name)


class Hints(BaseModel):
    """What the sender knows and the files may not say."""

    lot_key: str = Field(default="", description="For files that name no lot.")
    wf_key: str = Field(default="", description="For files that name no wafer.")
    decimal: Literal[".", ","] | None = Field(default=None, description="For a table that could be read both ways.")


@dataclass(frozen=True)
class Submitted:
    id: str
    is_new: bool


def submit(
    service: Service, caller: Caller, product: str, received: Sequence[Received], hints: Hints | None = None
) -> Submitted:
    """A repeat stores nothing. `reply.get_receipt` gives the results either way."""
    caller.require("submit lots", product)
    with service.database.reading() as connection:
        method = current_method(connection, product)
    options = replace(method.recipe.recipe.read_options(), limits=UPLOAD_LIMITS, **dict(hints or Hints()))
    # This refuses what unpacks past the limits, so it comes before anything else is unpacked.
    needed_bytes = estimate_bytes([one.upload for one in received], options)
    submission = _Submission(_identity(product, received, options), product, received, options, caller)
    with service.database.reading() as connection:
        if find_row(connection, submissions, id=submission.id):
            return Submitted(submission.id, is_new=False)
    with service.admission.work(needed_bytes), ThreadPoolExecutor(1) as disk:
        # The disk works while the lot is scored; nothing is kept until the lot is known to be sound.
        flushes = disk.map(flush_to_disk, [one.path for one in received])
        drafts = _read_and_screen(service, submission, method, needed_bytes)
        for one, _ in zip(received, flushes, strict=True):
            service.files.put(one.path, one.file.sha256)
        is_new = commit(service, caller, product, drafts, submission.record)
        del drafts  # They hold the measurements, which must go before the next lot is admitted.
    return Submitted(submission.id, is_new)


@dataclass(frozen=True)
class _Submission:
    id: str
    product: str
    received: Sequence[Received]
    options: ReadOptions
    caller: Caller

    def record(self, connection: Connection) -> bool:
        """False if the same lot, sent at the same time, was stored first."""
        row = {"id": self.id, "product": self.product, "read_options": stored_options(self.options)}
        if not insert_new(connection, submissions, **row, created_by=self.caller.name):
            return False
        for position, one in enumerate(self.received):
            insert_row(connection, submission_files, submission_id=self.id, position=position, **asdict(one.file))
        audit.record(connection, self.caller, "lot.submit", self.product, submission_id=self.id)
        return True

    def task(self, position: int, wafer: Wafer, method: Method) -> Task:
        if "\0" in wafer.lot_key + wafer.wf_key:
            raise InputError(f"The id of lot {wafer.lot_key!r} or of its wafer {wafer.wf_key!r} holds a NUL character.")
        population = "" if merge_key(wafer, self.options.unique_part_ids) else f"{self.id}-{position}"
        key = WaferKey(wafer.lot_key, wafer.wf_key, population)
        return Task(key, "submission", method, Arrival(self.id, position, wafer))


def _read_and_screen(service: Service, submission: _Submission, method: Method, size_bytes: int) -> dict[Task, Draft]:
    with service.metrics.stage("read"):
        lot = read([one.upload for one in submission.received], submission.options)
    release_memory(size_bytes)
    tasks = [submission.task(position, wafer, method) for position, wafer in enumerate(lot)]
    return draft_all(service, submission.product, tasks)


def _identity(product: str, received: Sequence[Received], options: ReadOptions) -> str:
    """The same content, read the same way, for the same product, is the same submission."""
    facts: list[Any] = [product, [_content_sha256(one) for one in received], stored_options(options)]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


def _content_sha256(received: Received) -> str:
    """Looks through gzip, whose header has a time stamp: a retry that compresses again sends other bytes."""
    with received.path.open("rb") as stream:
        if stream.read(len(_GZIP_MAGIC)) != _GZIP_MAGIC:
            return received.file.sha256
    digest = hashlib.sha256()
    for block in inflated(received.path, "gzip", None):
        digest.update(block)
    return digest.hexdigest()
