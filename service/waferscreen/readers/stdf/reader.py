"""From the bytes of an STDF file to its wafers."""

import secrets
import zlib
from dataclasses import replace
from itertools import compress

import numpy as np

from waferscreen.attempts.identity import occurrences
from waferscreen.readers.containers import CutShortError
from waferscreen.readers.dies import Group, Names, group, in_good_bin, repeat_name, rows_by_code
from waferscreen.readers.options import Limits, ReadOptions, check_density, check_limit
from waferscreen.readers.stdf import scan
from waferscreen.readers.stdf.records import Datalog, Headers, name_tests, read_headers
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Doubles, Indices, Ints, Mask, Spec, Wafer

_Named = list[tuple[str, Spec]]

_SUPERSEDES_ID, _SUPERSEDES_POSITION, _ABORTED, _FAILED, _NO_VERDICT = 1, 2, 4, 8, 16
_MOST_PIN_RECORDS = 1 << 18
_FAULTS = {
    scan.CUT: "the file is cut short in the record at byte {at}; send it again once the tester has closed it.",
    scan.NO_MRR: "the file is cut short at byte {at}, before its closing MRR; send it once the tester has closed it.",
    scan.NO_RECORD: "the file is damaged at byte {at}: zeros or other bytes stand where a record should start.",
    scan.SHORT: "the record at byte {at} is too short for the fields that it must hold.",
    scan.NO_PART: "the result at byte {at} belongs to no part: no PIR is open on its head and site.",
    scan.OPEN_PART: "the part that starts at byte {at} has no PRR to close it.",
}


def read_stdf(data: scan.Bytes, options: ReadOptions) -> list[Wafer]:
    big = _is_big_endian(data)
    found = _scanned(data, big, options.limits)
    log = Datalog(data.data, ">" if big else "<")
    headers = read_headers(log, found.headers.tolist())
    groups = _groups(log, headers, found.parts, options)
    named = name_tests(log, found.tests.tolist(), headers.pins)
    wafers, overwritten = _with_results(groups, found, named, options.limits)
    # Looking for repeats costs as much as all the rest, so it is done only where they have shown themselves.
    return (
        _with_results(groups, *_repeats_apart(found, named, options.limits), options.limits)[0]
        if overwritten
        else wafers
    )


def _is_big_endian(data: scan.Bytes) -> bool:
    if len(data) < scan.FAR_BYTES:
        raise CutShortError(_FAULTS[scan.CUT].format(at=0))
    processor, version = data[4:6].tolist()
    if version != 4 or processor not in (1, 2):
        raise InputError(
            f"byte 4 gives STDF version {version} and CPU type {processor}; only V4, type 1 or 2, is read."
        )
    return bool(processor == 1)


def _scanned(data: scan.Bytes, big: bool, limits: Limits) -> scan.Scan:
    fault, stop, headers, part_records, results = scan.count(data, big)
    _check(fault, stop, limits)
    if data[stop:].any():
        raise InputError(f"more data follows the closing MRR, at byte {stop}; send each STDF file by itself.")
    check_limit(part_records // 2, limits.dies, "dies")
    check_limit(results, limits.cells, "results")
    check_limit(headers, 2 * limits.wafers + _MOST_PIN_RECORDS, "wafer, bin and pin records")
    # A test takes up to three slots, and an MPR a row of its own beside those of its pins.
    rows = min(2 * limits.tests, len(data) // 4) + 2
    found = scan.Scan(
        headers=np.zeros(headers, np.int64),
        parts=np.zeros((part_records, scan.ID_LENGTH + 1), np.int64),
        tests=np.zeros((rows, scan.HIGH_VARIES + 1), np.int64),
        results=np.empty((results, 3), np.int32),
        slots=np.zeros((1 << (6 * rows).bit_length(), 2), np.int64),
    )
    # Nothing that is read depends on the salt. It keeps a crafted file from piling its tests into one slot.
    fault, at, parts, tests, results = scan.collect(data, stop, big, secrets.randbits(59) | 1 << 59 | 1, found)
    _check(fault, at, limits)
    if not parts:
        raise InputError("the file holds no parts.")
    closed = found.parts[:parts]
    return found._replace(parts=closed, tests=found.tests[:tests], results=found.results[:results])


def _check(fault: int, at: int, limits: Limits) -> None:
    if fault == scan.TOO_MANY_TESTS:
        check_limit(limits.tests + 1, limits.tests, "tests")
    if fault != scan.OK:
        raise (CutShortError if fault in (scan.CUT, scan.NO_MRR) else InputError)(_FAULTS[fault].format(at=at))


def _groups(log: Datalog, headers: Headers, parts: scan.Longs, options: ReadOptions) -> list[Group]:
    check_limit(len(headers.visits), options.limits.wafers, "wafers")
    visit_of_part = _visit_of_part(headers, parts)
    # The last entry of each list serves parts outside any wafer, whose visit is -1.
    times = np.array([visit.started_at or headers.started_at for visit in headers.visits] + [headers.started_at])
    # A wafer with no id is named after its content, so that it is never taken for another.
    keys = [
        visit.wf_key or options.wf_key or f"unnamed-{zlib.crc32(log.data[visit.start : visit.end]):08x}"
        for visit in headers.visits
    ] + [""]
    dies = _dies(log, headers, parts, np.where(times > 0, times, np.nan)[visit_of_part], options)
    dies = replace(dies, marked_retest=headers.marked_retest)
    wafer_of_part = np.unique(keys, return_inverse=True)[1][visit_of_part]
    groups = []
    for rows in rows_by_code(wafer_of_part):
        wf_key = keys[visit_of_part[rows[0]]]
        found = group(dies, rows, Names(headers.lot_key, wf_key, headers.sublot), options)
        found.wafer.retests_back[:] = _retests_back(found.wafer, parts[rows, scan.FLAGS], bool(wf_key))
        groups.append(found)
    return groups


def _visit_of_part(headers: Headers, parts: scan.Longs) -> Indices:
    """The wafer on each part's head, or on any head, since some testers number heads differently in the WIR."""
    order = np.argsort(parts[:, scan.END_AT])
    ends = parts[order, scan.END_AT]
    visits = np.full(len(parts), -1)
    for index, visit in enumerate(headers.visits):
        rows = order[np.searchsorted(ends, visit.start) : np.searchsorted(ends, visit.end)]
        visits[rows[(parts[rows, scan.HEAD] == visit.head) | (visits[rows] < 0)]] = index
    return visits


def _dies(log: Datalog, headers: Headers, parts: scan.Longs, tested_at: Doubles, options: ReadOptions) -> Wafer:
    flags = parts[:, scan.FLAGS]
    hard_bin: Ints = parts[:, scan.HARD_BIN].astype(np.int32)
    soft_bin: Ints = parts[:, scan.SOFT_BIN].astype(np.int32)
    good_bin, binned = in_good_bin(hard_bin, soft_bin, options)
    flagged = flags & _NO_VERDICT == 0
    hbr_passes, hbr_fails = (_declared(hard_bin, headers, verdict) for verdict in (True, False))
    return Wafer.of(
        np.empty((len(parts), 0)),
        (),
        setup=headers.setup,
        die_x=parts[:, scan.X],
        die_y=parts[:, scan.Y],
        part_id=np.array([log.text(*span) for span in parts[:, scan.ID_AT :].tolist()], dtype=object),
        site=parts[:, scan.SITE],
        hard_bin=hard_bin,
        soft_bin=soft_bin,
        tested_at=tested_at,
        local_time=~np.isnan(tested_at),
        passed=np.where(flagged, flags & _FAILED == 0, good_bin | hbr_passes) & ~hbr_fails,
        has_verdict=flagged | binned,
        aborted=flags & _ABORTED != 0,
    )


def _declared(hard_bin: Ints, headers: Headers, verdict: bool) -> Mask:
    return np.isin(hard_bin, [number for number, passes in headers.bin_passes.items() if passes == verdict])


def _retests_back(dies: Wafer, flags: scan.Longs, on_wafer: bool) -> Ints:
    """For parts that say they supersede an earlier one. Dies on a wafer go by position, whatever their flags say."""
    back = np.zeros(len(dies), dtype=np.int32)
    if not (flags & (_SUPERSEDES_ID | _SUPERSEDES_POSITION)).any():
        return back
    located = dies.located
    latest: dict[object, int] = {}
    for row in np.flatnonzero(~(located & on_wafer)).tolist():
        position = (dies.die_x[row], dies.die_y[row]) if located[row] else None
        for flag, key in ((_SUPERSEDES_ID, dies.part_id[row]), (_SUPERSEDES_POSITION, position)):
            if key and flags[row] & flag and key in latest:
                back[row] = row - latest[key]
            latest[key] = row
    return back


def _columns(named: _Named) -> tuple[list[str], scan.Longs]:
    """The columns' names, and each test's column. Tests of one name share it."""
    columns = {name: column for column, name in enumerate(dict.fromkeys(name for name, _ in named))}
    return list(columns), np.array([columns[name] for name, _ in named], dtype=np.int64)


def _repeats_apart(found: scan.Scan, named: _Named, limits: Limits) -> tuple[scan.Scan, _Named]:
    """Make a test of its own of each further result that a part has of a test."""
    (names, column_of_test), specs = _columns(named), dict(reversed(named))
    columns = column_of_test[found.results[:, 1]]
    earlier = occurrences(found.results[:, 0].astype(np.intp) << 32 | columns)
    counts = np.zeros(len(names), np.intp)
    np.maximum.at(counts, columns, earlier + 1)
    check_limit(int(counts.sum()), limits.tests, "tests, with each repeat within a part")
    found.results[:, 1] = (np.cumsum(counts) - counts)[columns] + earlier
    runs = zip(names, counts.tolist(), strict=True)
    return found, [(repeat_name(name, run), specs[name]) for name, count in runs for run in range(count)]


def _with_results(groups: list[Group], found: scan.Scan, named: _Named, limits: Limits) -> tuple[list[Wafer], bool]:
    """Give each wafer a column for each test that it has results of, and tell whether one overwrote another."""
    (names, column_of_test), specs = _columns(named), dict(reversed(named))
    wafer_of_part, row_of_part = np.full((2, len(found.parts)), -1, dtype=np.int64)
    for index, each in enumerate(groups):
        wafer_of_part[each.rows], row_of_part[each.rows] = index, np.arange(len(each.rows))

    check_limit(len(groups) * len(names), limits.cells // 16, "tests over all wafers")
    values, used = found.results.view(np.float32), np.zeros((len(groups), len(names)), np.int64)
    scan.mark_used(found.results, values, wafer_of_part, column_of_test, used)
    limits.check_shape(sum(len(each.rows) for each in groups), int(used.sum(axis=1).max()))
    sizes = used * np.array([[len(each.rows)] for each in groups])
    check_density(int(sizes.sum()), len(found.results))
    starts = np.cumsum(sizes).reshape(sizes.shape) - sizes
    cells = np.full(sizes.sum(), np.nan, dtype=np.float32)
    written = scan.fill(found.results, values, (wafer_of_part, row_of_part), column_of_test, starts, cells)

    wafers = []
    for each, has, block in zip(groups, used, np.split(cells, np.cumsum(sizes.sum(axis=1))[:-1]), strict=True):
        tests = tuple(compress(names, has.tolist()))
        matrix = block.reshape(len(tests), len(each.rows)).T
        wafers.append(replace(each.wafer, tests=tests, values=matrix, specs={test: specs[test] for test in tests}))
    return wafers, bool(written > np.count_nonzero(cells == cells))
