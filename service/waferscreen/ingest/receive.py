"""Takes in a lot's files: reads them, screens each wafer, keeps the files, and only then commits the results."""

import hashlib
import json
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.ingest.arrival import Arrival, arrivals, in_file_order
from waferscreen.ingest.commit import Task, commit, draft_all
from waferscreen.readers.containers import Upload, inflated
from waferscreen.readers.options import UPLOAD_LIMITS, ReadOptions
from waferscreen.readers.reading import Reading, estimate_bytes
from waferscreen.runtime.admission import release_memory
from waferscreen.runtime.service import Service
from waferscreen.runtime.settings import MEGABYTE
from waferscreen.store.database import Connection
from waferscreen.store.deletion import lock_files
from waferscreen.store.files import Files, flush_to_disk
from waferscreen.store.history import Piece, StoredFile
from waferscreen.store.measurements import stored_options
from waferscreen.store.products import current_method
from waferscreen.store.rows import find_row, insert_new, insert_row
from waferscreen.store.tables import submission_files, submissions, withdrawals
from waferscreen_model.wafer import Wafer

_GZIP_MAGIC = b"\x1f\x8b"
# A larger submission goes into the cache as it arrives. Most are never opened again, so a smaller one does not.
_SLOW_TO_DECODE_BYTES = 128 * MEGABYTE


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
    sublot: str = Field(default="", description="For files that name no sublot.")
    decimal: Literal[".", ","] | None = Field(default=None, description="For a table that could be read both ways.")


@dataclass(frozen=True)
class Submitted:
    id: str
    is_new: bool


def submit(
    service: Service, caller: Caller, product: str, received: Sequence[Received], hints: Hints | None = None
) -> Submitted:
    """A repeat only stores its files again. `reply.get_receipt` gives the results either way."""
    caller.require("submit lots", product)
    with service.database.reading() as connection:
        method = current_method(connection, product)
    options = replace(method.recipe.recipe.read_options(), limits=UPLOAD_LIMITS, **dict(hints or Hints()))
    # This refuses what unpacks past the limits, so it comes before anything else is unpacked.
    needed_bytes = estimate_bytes([one.upload for one in received], options)
    identity = _identity(product, received, options)
    with service.database.reading() as connection:
        # What was withdrawn can be sent again, as a submission of its own.
        while find_row(connection, withdrawals, submission_id=identity):
            identity = _digest(identity)
        is_repeat = find_row(connection, submissions, id=identity) is not None
        known = [one for one in received if find_row(connection, submission_files, sha256=one.file.sha256)]
    for one in known:  # The stored copy may be damaged, and the lot may need it.
        service.files.put(one.path, one.file.sha256)
    if is_repeat:
        return Submitted(identity, is_new=False)
    submission = _Submission(identity, product, received, options, caller, service.files)
    with ExitStack() as admitted, ThreadPoolExecutor(1) as disk:
        admitted.enter_context(service.admission.work(needed_bytes))
        # The disk works while the lot is scored; nothing is kept until the lot is known to be sound.
        flushes = disk.map(flush_to_disk, [one.path for one in received])
        arrived = _read(service, submission)
        release_memory(needed_bytes)
        drafts = draft_all(service, product, [Task(one.key, "submission", method, one) for one in arrived])
        release_memory(needed_bytes)
        for one, _ in zip(received, flushes, strict=True):
            service.files.put(one.path, one.file.sha256)
        is_new = commit(service, caller, product, drafts, submission.record)
        to_cache = in_file_order(arrived) if needed_bytes > _SLOW_TO_DECODE_BYTES else []
        del arrived, drafts  # They hold the measurements, which must go before the next lot is admitted.
        if to_cache:
            threading.Thread(target=_cache, args=(service, identity, to_cache, admitted.pop_all())).start()
    return Submitted(submission.id, is_new)


@dataclass(frozen=True)
class _Submission:
    id: str
    product: str
    received: Sequence[Received]
    options: ReadOptions
    caller: Caller
    files: Files

    def record(self, connection: Connection) -> bool:
        """False if the same lot, sent at the same time, was stored first."""
        row = {"id": self.id, "product": self.product, "read_options": stored_options(self.options)}
        if not insert_new(connection, submissions, **row, created_by=self.caller.name):
            return False
        lock_files(connection, to_delete=False)
        for position, one in enumerate(self.received):
            insert_row(connection, submission_files, submission_id=self.id, position=position, **asdict(one.file))
            if not self.files.has(one.file.sha256):  # `prune` has just taken an old lot that had the same file.
                self.files.put(one.path, one.file.sha256)
        audit.record(connection, self.caller, "lot.submit", self.product, submission_id=self.id)
        return True


def _read(service: Service, submission: _Submission) -> list[Arrival]:
    files = tuple(one.file for one in submission.received)
    with service.metrics.stage("read"):
        reading = Reading([one.upload for one in submission.received], submission.options)
        return arrivals(reading, Piece(0, submission.id, (), stored_options(submission.options), files))


def _cache(service: Service, submission_id: str, wafers: list[Wafer], admitted: ExitStack) -> None:
    """The reply does not wait for this, but the lot stays `admitted` as long as it is in memory."""
    with admitted:
        service.measurements.keep_decoded(submission_id, wafers)
        wafers.clear()


def _identity(product: str, received: Sequence[Received], options: ReadOptions) -> str:
    """The same content, read the same way, for the same product, is the same submission."""
    names = [one.file.name for one in received if "file" in options.id_patterns]
    return _digest([product, [_content_sha256(one) for one in received], stored_options(options), *names])


def _digest(facts: object) -> str:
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
