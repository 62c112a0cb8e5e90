"""Tells formats apart by their content, and unwraps gzip, bzip2 and zip."""

import bz2
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import IO, cast

from isal import igzip, isal_zlib

from waferscreen.readers.options import MIB, Limits, ReadOptions, check_limit
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Wafer

_WRAPPERS = {"gzip": rb"\x1f\x8b", "bzip2": rb"BZh[1-9]", "zip": rb"PK(\x03\x04|\x05\x06)"}
_ATDF = rb"(\xef\xbb\xbf)?\s*FAR:A\W"
_HEAD_BYTES = 4096
_MAX_LAYERS = 2  # gzipped files in a zip, or a zip sent gzipped
_ISAL_ERROR = cast(type[Exception], isal_zlib.error)  # its stub declares an instance
# RuntimeError is how zipfile reports a password or a method that it lacks.
_DAMAGE = (EOFError, OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error, _ISAL_ERROR, lzma.LZMAError)


class CutShortError(InputError):
    """The file ends too soon, perhaps only because it is still being written."""


@dataclass(frozen=True)
class Upload:
    """A file, and what messages call it."""

    path: Path
    name: str


@dataclass(frozen=True)
class Body(Upload):
    """A plain file of a known format. One that was unwrapped lasts until the next is asked for."""

    kind: str
    """The format's name."""

    @property
    def size(self) -> int:
        return self.path.stat().st_size


@dataclass(frozen=True)
class Format:
    title: str
    limit: str
    """The field of `Limits` that bounds its size."""
    read: Callable[[Body, ReadOptions], list[Wafer]]
    estimate: Callable[[Body, ReadOptions], int]
    """About the most bytes of memory that `read` needs."""
    signature: bytes | None = None
    """A regular expression that the start of the file matches."""
    zip_member: str | None = None
    """For a format that is itself a zip: a file that it always holds."""


@contextmanager
def errors_named(name: str) -> Iterator[None]:
    """Put `name` in front of the message of an input error."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error}") from error


def is_clutter(name: str) -> bool:
    """Whether this is a hidden, lock or index file, such as desktops leave beside data."""
    parts = PurePosixPath(name).parts
    return any(part.startswith((".", "~$", "__MACOSX")) or part in ("Thumbs.db", "desktop.ini") for part in parts)


class Unwrapper:
    """Yields the plain files inside uploads, and holds them all together to the limits on bytes."""

    def __init__(self, formats: Mapping[str, Format], limits: Limits) -> None:
        self._formats, self._limits = formats, limits
        self._bytes = self._members = 0

    def bodies(self, upload: Upload, layers: int = 0) -> Iterator[Body]:
        with errors_named(upload.name), upload.path.open("rb") as stream:
            kind = self._sniff(stream.read(_HEAD_BYTES))
            members = self._zip_members(upload.path) if kind == "zip" else []
            names = {member.filename for member in members}
            kind = next((name for name, known in self._formats.items() if known.zip_member in names), kind)
            wrapped = kind in _WRAPPERS
            if wrapped and layers == _MAX_LAYERS:
                raise InputError("compressed too many times over; unpack it first.")
            size = max(upload.path.stat().st_size, sum(member.file_size for member in members))
            self._check(kind, size)
        if not wrapped:
            self._bytes += size
            yield Body(upload.path, upload.name, kind)
            return
        streams: list[zipfile.ZipInfo | None] = [*members] or [None]
        for member in streams:
            name = f"{upload.name}/{member.filename}" if member else upload.name
            with tempfile.NamedTemporaryFile(prefix="waferscreen-") as plain:
                with errors_named(name):
                    self._inflate(upload.path, kind, member, plain)
                yield from self.bodies(Upload(Path(plain.name), name), layers + 1)

    def _sniff(self, head: bytes) -> str:
        if not head:
            raise CutShortError("the file is empty.")
        if re.match(_ATDF, head):
            raise InputError("this is ATDF, the text form of STDF, which is not read; convert it to STDF.")
        for kind, signature in (_WRAPPERS | {name: known.signature for name, known in self._formats.items()}).items():
            if signature and re.match(signature, head):
                return kind
        *titles, last = (known.title for known in self._formats.values())
        raise InputError(f"not a known format; use {', '.join(titles)} or {last}.")

    def _check(self, kind: str, size: int) -> None:
        limits = self._limits
        limit = limits.binary_bytes if kind in _WRAPPERS else getattr(limits, self._formats[kind].limit)
        check_limit(size, limit, f"bytes of {kind}, decompressed")
        check_limit(self._bytes + size, limits.body_bytes, "bytes in all, decompressed")

    def _zip_members(self, path: Path) -> list[zipfile.ZipInfo]:
        try:
            with zipfile.ZipFile(path) as archive:
                self._members += len(archive.infolist())
                check_limit(self._members, self._limits.zip_members, "files in a zip")
                members = [each for each in archive.infolist() if not (each.is_dir() or is_clutter(each.filename))]
        except _DAMAGE as error:
            raise CutShortError(f"the zip is cut short or damaged ({error}).") from error
        if not members:
            raise InputError("the zip holds no files.")
        return members

    def _inflate(self, path: Path, kind: str, member: zipfile.ZipInfo | None, plain: IO[bytes]) -> None:
        inner: str | None = None
        for block in inflated(path, kind, member):
            inner = inner or self._sniff(block[:_HEAD_BYTES])
            self._check(inner, plain.tell() + len(block))
            plain.write(block)
        plain.flush()


def inflated(path: Path, kind: str, member: zipfile.ZipInfo | None) -> Iterator[bytes]:
    """The decompressed content, a block at a time."""
    try:
        with _opened(path, kind, member) as stream:
            while block := stream.read(4 * MIB):
                yield block
    except _DAMAGE as error:
        raise CutShortError(f"the {kind} data is cut short, damaged or locked ({error}).") from error


@contextmanager
def _opened(path: Path, kind: str, member: zipfile.ZipInfo | None) -> Iterator[IO[bytes] | BufferedIOBase]:
    if member:
        with zipfile.ZipFile(path) as archive, archive.open(member) as stream:
            yield stream
    else:
        with igzip.IGzipFile(path) if kind == "gzip" else bz2.BZ2File(path) as compressed:
            yield compressed
