"""The few records of an STDF file that describe the lot, its wafers, bins, pins and its tests."""

import math
import struct
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from waferscreen.readers.dies import one_line
from waferscreen.readers.stdf import scan
from waferscreen.readers.text import decoded
from waferscreen_model.wafer import Setup, Spec

_MM_PER_UNIT = {1: 25.4, 2: 10.0, 3: 1.0, 4: 0.0254}
_PERCENT_SCALE = 2
_SIDES: dict[bytes, Any] = {b"U": "up", b"R": "right", b"D": "down", b"L": "left"}


class Fields:
    """Reads a record's fields in order. Those left off its end are None or blank."""

    def __init__(self, record: memoryview, order: str) -> None:
        self._record, self._order, self._at = record, order, 4
        self.kind = record[2] << 8 | record[3]

    def skip(self, size: int) -> None:
        self._at += size

    def take(self, code: str) -> Any:
        start = self._at
        self.skip(struct.calcsize(self._order + code))
        if self._at > len(self._record):
            return None
        return struct.unpack_from(self._order + code, self._record, start)[0]

    def text(self) -> str:
        length = self.take("B") or 0
        self.skip(length)
        return _decoded(self._record[self._at - length : self._at])


@dataclass(frozen=True)
class Datalog:
    """An STDF file whose framing has been checked."""

    data: memoryview
    order: str

    def record(self, at: int) -> Fields:
        (length,) = struct.unpack_from(self.order + "H", self.data, at)
        return Fields(self.data[at : at + 4 + length], self.order)

    def text(self, at: int, length: int) -> str:
        return _decoded(self.data[at : at + length])


@dataclass(frozen=True)
class Visit:
    """One stay of a wafer on a test head, from its WIR to its WRR."""

    head: int | None
    start: int
    end: int
    wf_key: str = ""
    started_at: int = 0


@dataclass(frozen=True)
class Headers:
    lot_key: str
    started_at: int
    setup: Setup
    visits: list[Visit]
    pins: dict[int, str]
    bin_passes: dict[int, bool]
    """For the hard bins whose HBR says so. A bin fails if it does on any site."""
    sublot: str = ""
    marked_retest: bool = False


def read_headers(log: Datalog, offsets: list[int]) -> Headers:
    headers = Headers("", 0, Setup(), [], {}, {})
    mounted: dict[int | None, int] = {}
    for at in offsets:
        fields = log.record(at)
        if fields.kind == scan.MIR:
            headers = _with_master(headers, fields)
        elif fields.kind == scan.WCR:
            headers = replace(headers, setup=_with_geometry(headers.setup, fields))
        elif fields.kind == scan.PMR:
            headers.pins.setdefault(*_pin(fields))
        elif fields.kind == scan.HBR:
            _note_bin(headers.bin_passes, fields)
        else:
            _note_visit(headers.visits, mounted, fields, at, len(log.data))
    return headers


def name_tests(log: Datalog, tests: list[list[int]], pins: dict[int, str]) -> list[tuple[str, Spec]]:
    """The name and limits of each row of `Scan.tests`."""
    pin_names = cache(lambda at, count: _pin_names(log, at, count, pins))
    defaults: dict[int, Spec] = {}
    named: list[tuple[str, Spec]] = []
    for test in tests:
        if test[scan.PARENT] < 0:
            number, name = test[scan.NUMBER], log.text(test[scan.NAME_AT], test[scan.NAME_LENGTH])
            spec = _spec(log.record(test[scan.RECORD_AT]), defaults.get(number, Spec()))
            defaults.setdefault(number, spec)
            # Limits that differ from part to part are not the test's.
            low = math.nan if test[scan.LOW_VARIES] else spec.low
            high = math.nan if test[scan.HIGH_VARIES] else spec.high
            named.append((f"{number}:{name}", Spec(spec.unit, low, high)))
        else:
            name, spec = named[test[scan.PARENT]]
            position, count = test[scan.POSITION], test[scan.PIN_COUNT]
            named.append((f"{name}:{pin_names(test[scan.PINS_AT], count)[position] if count else position}", spec))
    return named


def _decoded(text: memoryview) -> str:
    """Bytes that are text in no encoding are shown as escapes."""
    return one_line(decoded(bytes(text)) or str(text, "cp1252", "backslashreplace"))


def _with_master(headers: Headers, mir: Fields) -> Headers:
    mir.skip(4)
    started_at = mir.take("I") or 0
    mir.skip(2)
    retest = b"1" <= (code := mir.take("c") or b" ") <= b"9" or code == b"Y"  # A digit counts the earlier tests.
    mir.skip(4)
    lot_key, part_type, _, _, program, revision, sublot = (mir.text() for _ in range(7))
    _, _, _, insertion, temperature = (mir.text() for _ in range(5))
    setup = replace(
        headers.setup,
        part_type=part_type,
        program=program,
        revision=revision,
        insertion=insertion,
        temperature=temperature,
    )
    return replace(headers, lot_key=lot_key, started_at=started_at, setup=setup, sublot=sublot, marked_retest=retest)


def _with_geometry(setup: Setup, wcr: Fields) -> Setup:
    diameter, height, width, unit, flat, _, _, x_grows, y_grows = (wcr.take(code) for code in "fffBchhcc")

    def in_mm(size: float | None) -> float | None:
        return round(size * _MM_PER_UNIT[unit], 6) if unit in _MM_PER_UNIT and size and 0 < size < math.inf else None

    return replace(
        setup,
        flat=_SIDES.get(flat),
        x_grows=_SIDES[x_grows] if x_grows in (b"L", b"R") else None,
        y_grows=_SIDES[y_grows] if y_grows in (b"U", b"D") else None,
        die_width_mm=in_mm(width),
        die_height_mm=in_mm(height),
        wafer_diameter_mm=in_mm(diameter),
    )


def _note_bin(passes: dict[int, bool], hbr: Fields) -> None:
    _, _, number, _, verdict = (hbr.take(code) for code in "BBHIc")
    if verdict and verdict in b"PpFf":
        passes[number] = passes.get(number, True) and verdict in b"Pp"


def _pin(pmr: Fields) -> tuple[int, str]:
    """Testers disagree on which of three fields holds the pin's name; the others hold channel numbers."""
    index, _ = pmr.take("H"), pmr.take("H")
    channel, physical, logical = pmr.text(), pmr.text(), pmr.text()
    return index, max((logical, channel, physical), key=lambda name: (name[:1].isalpha(), bool(name)))


def _pin_names(log: Datalog, at: int, count: int, pins: dict[int, str]) -> list[str]:
    names = [pins.get(index) or str(index) for index in struct.unpack_from(f"{log.order}{count}H", log.data, at)]
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name}#{position}" for position, name in enumerate(names)]


def _note_visit(visits: list[Visit], mounted: dict[int | None, int], fields: Fields, at: int, size: int) -> None:
    head, _, time = fields.take("B"), fields.take("B"), fields.take("I")
    if fields.kind == scan.WIR:
        if head in mounted:
            visits[mounted[head]] = replace(visits[mounted[head]], end=at)
        mounted[head] = len(visits)
        visits.append(Visit(head, at, size, fields.text(), time or 0))
        return
    fields.skip(20)
    if not mounted:  # a WRR with no WIR closes all that came since the last one
        mounted[head] = len(visits)
        visits.append(Visit(head, visits[-1].end if visits else 0, at))
    index = mounted.pop(head) if head in mounted else mounted.popitem()[1]
    visits[index] = replace(visits[index], end=at, wf_key=fields.text() or visits[index].wf_key)


def _spec(fields: Fields, default: Spec) -> Spec:
    """The unit and limits that a test's first PTR or MPR sets."""
    fields.skip(8)
    pins, results = (0, 1) if fields.kind == scan.PTR else (fields.take("H") or 0, fields.take("H") or 0)
    fields.skip((pins + 1) // 2 + 4 * results)
    _name, _alarm, flags = fields.text(), fields.text(), fields.take("B") or 0
    scale = fields.take("b")
    fields.skip(2)
    low, high = _limit(fields.take("f"), flags >> 4, default.low), _limit(fields.take("f"), flags >> 5, default.high)
    fields.skip(0 if fields.kind == scan.PTR else 8 + 2 * pins)
    unit = fields.text() or default.unit
    # The results stay unscaled, and 0.98 is then a plain ratio, which the tester displays as 98%.
    return Spec("" if unit == "%" and scale == _PERCENT_SCALE else unit, low, high)


def _limit(value: float | None, flags: int, default: float) -> float:
    """Bit 0 of `flags` asks for the default; bit 2 says that there is no limit."""
    if flags & 4:
        return math.nan
    if flags & 1 or value is None:
        return default
    return value if math.isfinite(value) else math.nan
