"""Gets a stored wafer's measurements back from the files that were submitted."""

import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO, Literal

import msgspec
import numpy as np

from waferscreen.outputs.files import replacing
from waferscreen.readers.containers import Upload
from waferscreen.readers.merging import merge
from waferscreen.readers.options import ReadOptions
from waferscreen.readers.reading import read
from waferscreen.readers.specs import JsonSpec, specs_from_json, specs_to_json
from waferscreen.store.files import Files
from waferscreen.store.history import Piece, Revision
from waferscreen_model.wafer import DIE_COLUMNS, Setup, Wafer

_ARRAYS = ("values", *(name for name in DIE_COLUMNS if name != "part_id"))


class _Header(msgspec.Struct):
    format: Literal[1]
    lot_key: str
    wf_key: str
    tests: tuple[str, ...]
    part_id: list[str]
    specs: dict[str, JsonSpec]
    setup: Setup


def stored_options(options: ReadOptions) -> dict[str, Any]:
    """The options that decide what a file means, as JSON."""
    fields = asdict(options)
    return {name: fields[name] for name in ("columns", "good_bins", "unique_part_ids", "decimal", "lot_key", "wf_key")}


class Measurements:
    """Decodes a submission on first need, not on arrival, since most are never opened again.

    The decoded wafers are a local cache of at most `cache_bytes`, which can be deleted at any time.
    """

    def __init__(self, files: Files, cache: Path, cache_bytes: int) -> None:
        self._files, self._cache, self._cache_bytes = files, cache, cache_bytes
        self._software_version = version("waferscreen")
        # A submission is decoded whole, so only one may be in memory.
        self._decoding = threading.Lock()

    def merged(self, revision: Revision) -> Wafer:
        first, *later = revision.pieces
        wafer = self.piece(first)
        for piece in later:
            wafer = continued(wafer, self.piece(piece), first)
        return wafer

    def piece(self, piece: Piece) -> Wafer:
        if (wafer := self._cached(piece)) is not None:
            return wafer
        with self._decoding:
            wafer = self._cached(piece)
            return self._decode(piece) if wafer is None else wafer

    def _path(self, submission_id: str, position: int) -> Path:
        return self._cache / f"{self._software_version}-{submission_id}-{position}.wafer"

    def _cached(self, piece: Piece) -> Wafer | None:
        path = self._path(piece.submission_id, piece.position)
        with suppress(FileNotFoundError), path.open("rb") as stream:
            os.utime(path)
            return load(stream)
        return None

    def _decode(self, piece: Piece) -> Wafer:
        options = replace(ReadOptions(**piece.read_options), good_bins=tuple(piece.read_options["good_bins"]))
        with ExitStack() as stack:
            uploads = [Upload(stack.enter_context(self._files.fetch(file.sha256)), file.name) for file in piece.files]
            wafers = read(uploads, options)
            with suppress(OSError):  # A full disk only makes the next look slower.
                self._keep(piece.submission_id, wafers)
            return wafers[piece.position]

    def _keep(self, submission_id: str, wafers: Sequence[Wafer]) -> None:
        self._cache.mkdir(parents=True, exist_ok=True)
        for position, wafer in enumerate(wafers):
            with replacing(self._path(submission_id, position)) as stream:
                dump(wafer, stream)
        kept_bytes = 0
        for entry in sorted(os.scandir(self._cache), key=lambda entry: -entry.stat().st_mtime):
            kept_bytes += entry.stat().st_size
            if kept_bytes > self._cache_bytes:
                Path(entry).unlink()


def continued(wafer: Wafer, later: Wafer, first: Piece) -> Wafer:
    """Merge a later piece. The first piece's `unique_part_ids` applies, so that no die ever changes its row."""
    return merge([wafer, later], first.read_options["unique_part_ids"])


def dump(wafer: Wafer, stream: BinaryIO) -> None:
    """A wafer for the cache, without loss: one line of JSON, then its arrays as `.npy`."""
    specs = specs_to_json(wafer.specs)
    header = _Header(1, wafer.lot_key, wafer.wf_key, wafer.tests, wafer.part_id.tolist(), specs, wafer.setup)
    stream.write(msgspec.json.encode(header) + b"\n")
    for name in _ARRAYS:
        np.lib.format.write_array(stream, getattr(wafer, name), allow_pickle=False)


def load(stream: BinaryIO) -> Wafer:
    header = msgspec.json.decode(stream.readline(), type=_Header)
    arrays: dict[str, Any] = {name: np.lib.format.read_array(stream, allow_pickle=False) for name in _ARRAYS}
    return Wafer(
        header.lot_key,
        header.wf_key,
        header.tests,
        part_id=np.array(header.part_id, dtype=object),
        specs=specs_from_json(header.specs),
        setup=header.setup,
        **arrays,
    )
