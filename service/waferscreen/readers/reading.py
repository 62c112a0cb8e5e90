"""Reads files and folders of any known format as wafers, with their retests merged."""

import threading
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from waferscreen.readers.containers import Unwrapper, Upload, errors_named, is_clutter
from waferscreen.readers.formats import FORMATS
from waferscreen.readers.json_lot import read_json
from waferscreen.readers.merging import merge, merge_key
from waferscreen.readers.options import GIB, Limits, ReadOptions, check_limit
from waferscreen.readers.stdf.reader import read_stdf
from waferscreen.readers.tables.columns import check_mapping
from waferscreen.readers.tables.delimited import read_delimited
from waferscreen_model.errors import InputError
from waferscreen_model.lazy import LazyWafers
from waferscreen_model.wafer import Wafer

_DEFAULTS = ReadOptions()


class _DecodedFiles:
    """Checks all the files at once. Those that do not fit in `memory_bytes` are decoded again when needed."""

    def __init__(self, uploads: Sequence[Upload], options: ReadOptions, memory_bytes: int) -> None:
        self._uploads, self._options = uploads, options
        self._kept: dict[int, list[Wafer]] = {}
        self._latest: dict[int, list[Wafer]] = {}
        self._lock = threading.Lock()
        self.pieces: dict[object, list[tuple[int, int]]] = {}
        """For each wafer, the files that hold its pieces, and their places in those files."""
        outlines: dict[object, Wafer] = {}
        unwrapper, tally = Unwrapper(FORMATS, options.limits), _Tally(options.limits)
        for file, upload in enumerate(uploads):
            wafers = _decode(upload, unwrapper, options, tally)
            if not file or 4 * tally.cells <= memory_bytes:
                self._kept[file] = wafers
            for index, wafer in enumerate(wafers):
                key = merge_key(wafer, options.unique_part_ids) or (file, index)
                self.pieces.setdefault(key, []).append((file, index))
                # Merging the pieces without their dies finds now whatever would keep them from merging later.
                outline = wafer.take(np.arange(0))
                with errors_named(upload.name):
                    outlines[key] = merge([outlines[key], outline]) if key in outlines else outline
                    if len(self.pieces[key]) > 1:
                        dies = tally.dies_of[wafer.lot_key, wafer.wf_key]
                        check_limit(dies * len(outlines[key].tests), options.limits.cells, "results once merged")

    def merged(self, key: object) -> Wafer:
        return merge([self._file(file)[at] for file, at in self.pieces[key]], self._options.unique_part_ids)

    def _file(self, file: int) -> list[Wafer]:
        if file in self._kept:
            return self._kept[file]
        with self._lock:
            if file not in self._latest:
                limits = self._options.limits
                self._latest = {
                    file: _decode(self._uploads[file], Unwrapper(FORMATS, limits), self._options, _Tally(limits))
                }
            return self._latest[file]


class _Tally:
    """Holds the files of one reading to the limits together."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.dies = self.cells = self.pieces = 0
        self.dies_of: dict[tuple[str, str], int] = {}

    def add(self, wafers: Iterable[Wafer]) -> None:
        for wafer in wafers:
            key = wafer.lot_key, wafer.wf_key
            self.dies_of[key] = self.dies_of.get(key, 0) + len(wafer)
            self.dies, self.cells, self.pieces = self.dies + len(wafer), self.cells + wafer.values.size, self.pieces + 1
        check_limit(self.dies, self._limits.dies, "dies")
        check_limit(self.cells, self._limits.cells, "results (dies times tests)")
        check_limit(self.pieces, self._limits.wafers, "wafers")


def read(paths: Iterable[Path | Upload], options: ReadOptions = _DEFAULTS, memory_bytes: int = 2 * GIB) -> LazyWafers:
    """Read files and folders, in the order given. The content decides each file's format."""
    check_mapping(options.columns)
    files = _DecodedFiles(list_uploads(paths), options, memory_bytes)
    return LazyWafers(list(files.pieces), files.merged)


def estimate_bytes(paths: Iterable[Path | Upload], options: ReadOptions = _DEFAULTS) -> int:
    """About the most memory that `read` will need, without decoding any values."""
    unwrapper, size_bytes = Unwrapper(FORMATS, options.limits), 0
    for body in chain.from_iterable(map(unwrapper.bodies, list_uploads(paths))):
        with errors_named(body.name):
            size_bytes += FORMATS[body.kind].estimate(body, options)
    return size_bytes


def warm_up() -> None:
    """Load the compiled loops and the libraries' lazy parts, so that the first real file does not wait for them."""
    part = b"\2\0\5\x0a\1\1" + b"\x0c\0\x0f\x0a\1\0\0\0\1\1" + bytes(6) + b"\3\0\5\x14\1\1\0"
    read_stdf(np.array(bytearray(b"\2\0\0\x0a\2\4" + part + b"\0\0\1\x14")), _DEFAULTS)
    read_json(b'{"tests": ["a"], "wafers": [{"dies": [{"values": [1]}]}]}', _DEFAULTS)
    read_delimited(b"lot_key,die_x,die_y,passed,a\nL,1,1,true,1.5\n", _DEFAULTS)


def files_in(folder: Path) -> list[Path]:
    """At any depth, by name."""
    inside = sorted(folder.rglob("*"))
    return [path for path in inside if not is_clutter(path.relative_to(folder).as_posix()) and path.is_file()]


def list_uploads(paths: Iterable[Path | Upload]) -> list[Upload]:
    uploads = []
    for path in paths:
        if isinstance(path, Upload):
            uploads.append(path)
        elif path.is_dir():
            if not (files := files_in(path)):
                raise InputError(f"{path}: the folder holds no files.")
            uploads += [Upload(file, str(file)) for file in files]
        elif path.is_file():
            uploads.append(Upload(path, str(path)))
        else:
            raise InputError(f"{path}: no such file or folder.")
    return uploads


def _decode(upload: Upload, unwrapper: Unwrapper, options: ReadOptions, tally: _Tally) -> list[Wafer]:
    wafers = []
    for body in unwrapper.bodies(upload):
        with errors_named(body.name):
            found = FORMATS[body.kind].read(body, options)
            tally.add(found)
        wafers += found
    return wafers
