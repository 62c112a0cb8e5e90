"""Reads files and folders of any known format, and sorts their rows into wafers."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from waferscreen.attempts.history import History
from waferscreen.attempts.identity import fingerprints
from waferscreen.attempts.log import AttemptLog, joined, wafer_key
from waferscreen.attempts.sublots import sort_into_wafers
from waferscreen.readers.containers import Unwrapper, Upload, errors_named, is_clutter
from waferscreen.readers.formats import FORMATS
from waferscreen.readers.id_patterns import check_patterns, with_extracted_ids
from waferscreen.readers.json_lot import read_json
from waferscreen.readers.options import GIB, Limits, ReadOptions, check_limit
from waferscreen.readers.stdf.reader import read_stdf
from waferscreen.readers.tables.columns import check_mapping
from waferscreen.readers.tables.delimited import read_delimited
from waferscreen_model.errors import InputError
from waferscreen_model.lazy import LazyWafers
from waferscreen_model.wafer import Wafer

_DEFAULTS = ReadOptions()

Place = tuple[int, int]
"""A file's number, and that of a wafer in it."""
Places = dict[Place, bool]
"""Where one wafer's rows are, and whether they are ambiguous."""


@dataclass(frozen=True, eq=False)
class InMemory:
    """Stands in for a file that is decoded already."""

    wafers: Sequence[Wafer]
    name: str


class Reading:
    """Checks all the files at once. Those that do not fit in `memory_bytes` are decoded again when needed."""

    def __init__(
        self, paths: Iterable[Path | Upload | InMemory], options: ReadOptions, memory_bytes: int = 2 * GIB
    ) -> None:
        check_mapping(options.columns)
        check_patterns(options.id_patterns)
        self._uploads = [
            one for path in paths for one in ([path] if isinstance(path, InMemory) else list_uploads([path]))
        ]
        self._options = options
        self._kept: dict[int, list[Wafer]] = {}
        self._latest: dict[int, list[Wafer]] = {}
        self._lock = threading.Lock()
        self.outlines: dict[Place, Wafer] = {}
        """Each wafer of each file, without its rows."""
        self.by_name: dict[tuple[str, str] | Place, list[Place]] = {}
        """Under its `wafer_key`, or under its place if it has none."""
        totals: dict[object, tuple[int, AttemptLog]] = {}
        for file, wafers in enumerate(decode(self._uploads, options)):
            memory_bytes -= sum(wafer.values.nbytes for wafer in wafers)
            if not file or memory_bytes >= 0:
                self._kept[file] = wafers
            for index, wafer in enumerate(wafers):
                # Tables in memory are all of one origin, so even blank names mean the same wafer.
                unnamed = (wafer.lot_key, wafer.wf_key) if isinstance(self._uploads[file], InMemory) else (file, index)
                key = wafer_key(wafer, options.unique_part_ids) or unnamed
                self.by_name.setdefault(key, []).append((file, index))
                self.outlines[file, index] = wafer.take(np.arange(0))
                # Joining the pieces without their rows finds now whatever would keep them from joining later.
                rows, outline = len(wafer), AttemptLog.of(self.outlines[file, index])
                if key in totals:
                    with errors_named(self._uploads[file].name):
                        rows, outline = rows + totals[key][0], joined([totals[key][1], outline])
                        check_limit(rows * len(outline.rows.tests), options.limits.cells, "results once merged")
                totals[key] = rows, AttemptLog.of(outline.rows)

    def rows(self, place: Place) -> Wafer:
        file, index = place
        if file in self._kept:
            return self._kept[file][index]
        with self._lock:
            if file not in self._latest:
                self._latest = {file: next(decode([self._uploads[file]], self._options))}
            return self._latest[file][index]

    def wafers(self) -> list[Places]:
        return [wafer for places in self.by_name.values() for wafer in self._told_apart(places)]

    def history(self, wafer: Places) -> History:
        log = joined([AttemptLog.of(self.rows(place), ambiguous) for place, ambiguous in wafer.items()])
        return History.of(log, bool(self._options.unique_part_ids), self._options.time_zone)

    def latest(self, wafers: Sequence[Places]) -> LazyWafers:
        return LazyWafers(wafers, lambda wafer: self.history(wafer).latest)

    def _told_apart(self, places: list[Place]) -> list[Places]:
        if len({self.outlines[place].sublot for place in places} - {""}) < 2:
            return [dict.fromkeys(places, False)]
        wafers = sort_into_wafers([], [self.rows(place) for place in places])
        return [{places[at]: log.sources[0].ambiguous for at, log in wafer.items()} for wafer in wafers]


class _Tally:
    """Holds the files of one reading to the limits together."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.dies = self.cells = self.pieces = 0

    def add(self, wafers: Iterable[Wafer]) -> None:
        for wafer in wafers:
            self.dies, self.cells, self.pieces = self.dies + len(wafer), self.cells + wafer.values.size, self.pieces + 1
        check_limit(self.dies, self._limits.dies, "dies")
        check_limit(self.cells, self._limits.cells, "results (dies times tests)")
        check_limit(self.pieces, self._limits.wafers, "wafers")


def read(paths: Iterable[Path | Upload], options: ReadOptions = _DEFAULTS, memory_bytes: int = 2 * GIB) -> LazyWafers:
    """Read files and folders, in the order given, with each die by its last attempt."""
    reading = Reading(paths, options, memory_bytes)
    return reading.latest(reading.wafers())


def decode(uploads: Iterable[Upload | InMemory], options: ReadOptions) -> Iterator[list[Wafer]]:
    """Each file's wafers, with a row for each attempt. The content decides the format."""
    unwrapper, tally = Unwrapper(FORMATS, options.limits), _Tally(options.limits)
    for upload in uploads:
        if isinstance(upload, InMemory):
            yield list(upload.wafers)
            continue
        wafers: list[Wafer] = []
        for body in unwrapper.bodies(upload):
            with errors_named(body.name):
                found = FORMATS[body.kind].read(body, options)
                tally.add(found)
                wafers += (with_extracted_ids(wafer, body.name, options.id_patterns) for wafer in found)
        yield wafers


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
    [retested] = read_delimited(b"lot,wafer,x,y,passed,a\nL,1,1,1,true,1.5\nL,1,1,1,true,2.5\n", _DEFAULTS)
    fingerprints(History.of(AttemptLog.of(retested)).latest)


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
