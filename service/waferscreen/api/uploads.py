"""Spools a request's files to disk, hashing them on the way."""

import asyncio
import hashlib
import math
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

import anyio
from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from waferscreen.ingest.arrival import UNNAMED_FILE
from waferscreen.ingest.receive import Received
from waferscreen.runtime.service import Service
from waferscreen.runtime.settings import MEGABYTE
from waferscreen.store.history import StoredFile
from waferscreen_model.errors import InputError, LimitError

_Result = TypeVar("_Result")

MAX_FILES = 500
_BATCH_BYTES = 4 * MEGABYTE


def documented_body(*media_types: str, **schemas: dict[str, Any]) -> dict[str, Any]:
    """OpenAPI for a body that the route reads itself."""
    binary = {"type": "string", "format": "binary"}
    several = {"type": "object", "properties": {"file": {"type": "array", "items": binary}}}
    content = dict.fromkeys(media_types, binary) | schemas | {"multipart/form-data": several}
    return {"requestBody": {"required": True, "content": {kind: {"schema": one} for kind, one in content.items()}}}


async def with_files(request: Request, max_bytes: int, name: str, work: Callable[[list[Received]], _Result]) -> _Result:
    """Run `work` on the body's files, then delete them. `name` is for a body that is not multipart."""
    service: Service = request.app.state.service
    request.state.max_body_bytes = max_bytes
    with service.admission.place(), ExitStack() as cleanup:
        spool = _Spool(cleanup.enter_context(service.spool()), cleanup)
        media_type, options = parse_options_header(request.headers.get("content-type"))
        is_multipart = media_type.lower().startswith(b"multipart/")
        body = _Parts(spool, options.get(b"boundary", b"")) if is_multipart else spool.start(name)
        await _copy(request, body.write)

        def finish() -> _Result:
            with cleanup:  # Deleting a large file can take long enough to stall the event loop.
                body.end()
                return work(spool.received)

        # `place` is the bound here. Lots that wait their turn must not use up the threads that serve queries.
        return await anyio.to_thread.run_sync(finish, limiter=anyio.CapacityLimiter(math.inf))


async def _copy(request: Request, write: Callable[[bytes], None]) -> None:
    """One batch is hashed and written while the next arrives."""

    def write_all(batch: list[bytes]) -> None:
        for chunk in batch:
            write(chunk)

    writing: asyncio.Future[None] = asyncio.ensure_future(asyncio.sleep(0))
    try:
        async for batch in _batches(request):
            await writing
            writing = asyncio.ensure_future(run_in_threadpool(write_all, batch))
    finally:
        await writing


async def _batches(request: Request) -> AsyncIterator[list[bytes]]:
    chunks, size_bytes = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        size_bytes += len(chunk)
        if size_bytes >= _BATCH_BYTES:
            yield chunks
            chunks, size_bytes = [], 0
    yield chunks


class _Spool:
    """The sender's names are only labels: on disk the files are numbered."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._folder, self._cleanup = folder, cleanup
        self.received: list[Received] = []

    def start(self, name: str) -> "_Spool":
        if len(self.received) == MAX_FILES:
            raise LimitError(f"A request has at most {MAX_FILES} files.")
        self._name = "".join(filter(str.isprintable, PureWindowsPath(name).name))[:255] or UNNAMED_FILE
        self._path = self._folder / str(len(self.received))
        self._stream, self._digest = self._cleanup.enter_context(self._path.open("wb")), hashlib.sha256()
        return self

    def write(self, data: bytes) -> None:
        self._stream.write(data)
        self._digest.update(data)

    def end(self) -> None:
        file = StoredFile(self._name, self._digest.hexdigest(), self._stream.tell())
        self.received.append(Received(self._path, file))
        self._stream.close()


class _Parts:
    """Starlette's parser drops a last file that is cut short, with no error. It also spools to the system's temporary
    folder, from where each file must be copied: 0.56 s of CPU time for 256 MB, against 0.33 s here."""

    def __init__(self, spool: _Spool, boundary: bytes) -> None:
        if not 0 < len(boundary) <= 200:
            raise InputError("The multipart Content-Type has no usable boundary.")
        self._spool, self._headers, self._is_whole = spool, bytearray(), False
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._headers.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._headers.extend(data[start:end]),
                "on_header_end": lambda: self._headers.extend(b"\n"),
                "on_headers_finished": self._start_file,
                "on_part_data": lambda data, start, end: spool.write(data[start:end]),
                "on_part_end": spool.end,
                "on_end": lambda: setattr(self, "_is_whole", True),
            },
        )

    def write(self, data: bytes) -> None:
        try:
            self._parser.write(data)
        except FormParserError as error:
            raise InputError(f"The multipart body is malformed: {error}") from None

    def end(self) -> None:
        if not (self._is_whole and self._spool.received):
            raise InputError("The multipart body is cut short or has no file.")

    def _start_file(self) -> None:
        lines, self._headers = bytes(self._headers).split(b"\n"), bytearray()
        disposition = next((line for line in lines if line.lower().startswith(b"content-disposition")), b"")
        _, options = parse_options_header(disposition)
        self._spool.start(options.get(b"filename", options.get(b"name", b"")).decode(errors="replace"))
