"""Decoded attempts on local disk. An entry that is missing or fails its checksum is simply not there."""

import hashlib
import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import xxhash

from waferscreen.attempts.log import AttemptLog, Source
from waferscreen.readers.specs import JsonSpec, specs_from_json, specs_to_json
from waferscreen_model.wafer import DIE_COLUMNS, Setup, Wafer

_ARRAYS = ("values", *(name for name in DIE_COLUMNS if name != "part_id"))
_AS_THEY_ARE = ("lot_key", "wf_key", "sublot", "marked_retest", "tests", "setup")
_CHECKSUM_BYTES = 16


class _Header(msgspec.Struct):
    lot_key: str
    wf_key: str
    sublot: str
    marked_retest: bool
    tests: tuple[str, ...]
    setup: Setup
    part_id: list[str]
    specs: dict[str, JsonSpec]
    sources: tuple[Source, ...]


class Cache:
    """Holds at most `size_bytes`, and can be deleted at any time. A key is anything that JSON can hold."""

    def __init__(self, folder: Path, size_bytes: int) -> None:
        self._folder, self._size_bytes, self._software_version = folder, size_bytes, version("waferscreen")

    def get(self, key: object) -> list[AttemptLog] | None:
        path = self._path(key)
        with suppress(OSError), path.open("rb") as stream:
            if stream.read(_CHECKSUM_BYTES) == _checksum(stream, path):
                os.utime(path)
                return _load(stream)
        return None

    def put(self, entries: Mapping[Any, Sequence[AttemptLog]]) -> None:
        with suppress(OSError):  # A full disk only makes the next look slower.
            self._folder.mkdir(parents=True, exist_ok=True)
            for key, logs in entries.items():
                self._write(self._path(key), logs)
            kept_bytes = 0
            for entry in sorted(os.scandir(self._folder), key=lambda entry: -entry.stat().st_mtime):
                kept_bytes += entry.stat().st_size
                if kept_bytes > self._size_bytes:
                    Path(entry).unlink()

    def forget(self, key: object) -> None:
        with suppress(OSError):
            self._path(key).unlink()

    def _path(self, key: object) -> Path:
        return self._folder / hashlib.sha256(msgspec.json.encode([self._software_version, key])).hexdigest()

    def _write(self, path: Path, logs: Sequence[AttemptLog]) -> None:
        """Not flushed to disk: what a power cut spoils, the checksum finds."""
        draft = path.with_name(f".{secrets.token_hex(8)}.part")
        try:
            with draft.open("x+b") as stream:
                stream.seek(_CHECKSUM_BYTES)
                _dump(logs, stream)
                checksum = _checksum(stream, path)
                stream.seek(0)
                stream.write(checksum)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(stream: Any, path: Path) -> bytes:
    """Of the name too, so that one entry cannot stand in for another. Leaves the stream at the start of the content."""
    stream.seek(_CHECKSUM_BYTES)
    digest = hashlib.file_digest(stream, lambda: xxhash.xxh3_128(path.name.encode())).digest()
    stream.seek(_CHECKSUM_BYTES)
    return digest


def _dump(logs: Sequence[AttemptLog], stream: BinaryIO) -> None:
    """Without loss: for each log one line of JSON, then its arrays as `.npy`."""
    for log in logs:
        rows, plain = log.rows, {name: getattr(log.rows, name) for name in _AS_THEY_ARE}
        header = _Header(**plain, part_id=rows.part_id.tolist(), specs=specs_to_json(rows.specs), sources=log.sources)
        stream.write(msgspec.json.encode(header) + b"\n")
        for name in _ARRAYS:
            np.lib.format.write_array(stream, getattr(rows, name), allow_pickle=False)


def _load(stream: BinaryIO) -> list[AttemptLog]:
    logs = []
    while line := stream.readline():
        header = msgspec.json.decode(line, type=_Header)
        fields: dict[str, Any] = {name: getattr(header, name) for name in _AS_THEY_ARE}
        fields |= {name: np.lib.format.read_array(stream, allow_pickle=False) for name in _ARRAYS}
        rows = Wafer(**fields, part_id=np.array(header.part_id, dtype=object), specs=specs_from_json(header.specs))
        logs.append(AttemptLog(rows, header.sources))
    return logs
