"""The compiled passes over an STDF file. No read goes past the end of the record that it belongs to.

`count` checks the framing and sizes the outputs; `collect` relies on that and joins each result to its part and test.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from waferscreen.readers.dies import LARGEST_RESULT
from waferscreen_model.compiled import kernel
from waferscreen_model.wafer import ABSENT, Floats, Ints

Bytes = NDArray[np.uint8]
Longs = NDArray[np.int64]

# Type and subtype as one number.
ATR, VUR, MIR, MRR, HBR, PMR = 0x0014, 0x001E, 0x010A, 0x0114, 0x0128, 0x013C
WIR, WRR, WCR, PIR, PRR, PTR, MPR = 0x020A, 0x0214, 0x021E, 0x050A, 0x0514, 0x0F0A, 0x0F0F
FAR_BYTES = 6

OK, CUT, NO_MRR, NO_RECORD, SHORT, NO_PART, OPEN_PART, TOO_MANY_TESTS = range(8)

# The columns of `Scan.parts`.
END_AT, HEAD, SITE, FLAGS, HARD_BIN, SOFT_BIN, X, Y, ID_AT, ID_LENGTH = range(10)
# The columns of `Scan.tests`. Each pin of an MPR has a row too, whose PARENT is the row of its test.
NUMBER, NAME_AT, NAME_LENGTH, RECORD_AT, PINS_AT, PIN_COUNT, PARENT, POSITION = range(8)
# More of them: the `_stated_limit`s of the test's first record, and whether a later one states others.
LOW, HIGH, LOW_VARIES, HIGH_VARIES = range(8, 12)

_HASH_MASK = (1 << 60) - 1
_NAME_KEY, _PIN_KEY = 1 << 60, 1 << 61
_NOT_EXECUTED, _NAN_BITS = 0x10, 0x7FC00000
_DEFAULT_LIMIT, _NO_LIMIT = -1, -2


class Scan(NamedTuple):
    """What `collect` fills in."""

    headers: Longs
    """Where each record starts that describes the lot, a wafer, a bin or a pin."""
    parts: Longs
    tests: Longs
    results: Ints
    """(results, 3): part, test and the bits of the float32, which is NaN for a result that is not usable."""
    slots: Longs
    """(a power of two, 2): an open-addressed table of key + 1 and row in `tests`."""


@kernel
def _u1(data: Bytes, at: int) -> int:
    return int(np.int64(data[np.uint64(at)]))  # An unsigned index saves the check for a negative one.


@kernel
def _u2(data: Bytes, at: int, big: bool) -> int:
    first, second = _u1(data, at), _u1(data, at + 1)
    return first << 8 | second if big else second << 8 | first


@kernel
def _u4(data: Bytes, at: int, big: bool) -> int:
    first, second = _u2(data, at, big), _u2(data, at + 2, big)
    return first << 16 | second if big else second << 16 | first


@kernel
def _i4(data: Bytes, at: int, big: bool) -> int:
    return (_u4(data, at, big) ^ 0x80000000) - 0x80000000


@kernel
def _text_length(data: Bytes, at: int, end: int) -> int:
    """The length of the counted string at `at`, as far as the record has it."""
    return min(_u1(data, at), end - at - 1) if at < end else 0


@kernel
def _is_header(kind: int) -> bool:
    return kind in (MIR, HBR, PMR, WIR, WRR, WCR)


@kernel
def _results_of(data: Bytes, body: int, end: int, kind: int, big: bool) -> tuple[int, int]:
    """Where a PTR's or MPR's results start, and how many it says there are."""
    if end - body < 12:
        return end, 0
    if kind == PTR:
        return body + 8, 1
    results = _u2(data, body + 10, big)
    return min(body + 12 + (_u2(data, body + 8, big) + 1) // 2, end), results


@kernel
def count(data: Bytes, big: bool) -> tuple[int, int, int, int, int]:
    """The fault, where the walk ended, and upper bounds on headers, parts and results."""
    at, headers, parts, results = FAR_BYTES, 0, 0, 0
    while at + 4 <= len(data):
        body, kind = at + 4, _u2(data, at + 2, True)
        end = body + _u2(data, at, big)
        if kind < 0x100 and kind != ATR and kind != VUR:
            return NO_RECORD, at, 0, 0, 0
        if end > len(data):
            break
        if kind in (PTR, MPR):
            first, number = _results_of(data, body, end, kind, big)
            if end - body < 8 or first + 4 * number > end:
                return SHORT, at, 0, 0, 0
            results += number
        elif kind in (PIR, PRR):
            if end - body < (2 if kind == PIR else 3):
                return SHORT, at, 0, 0, 0
            parts += 1
        elif kind == MRR:
            return OK, end, headers, parts, results
        elif _is_header(kind):
            headers += 1
        at = end
    return (NO_MRR if at == len(data) else CUT), at, 0, 0, 0


@kernel
def _slot(slots: Longs, key: int, salt: int) -> int:
    """The slot that holds `key`, claimed if it is new. The table is never more than half full."""
    mask = len(slots) - 1
    slot = int(((key ^ key >> 29) * salt & _HASH_MASK) >> 30) & mask
    while slots[slot, 0] != 0 and slots[slot, 0] != key + 1:
        slot = (slot + 1) & mask
    slots[slot, 0] = key + 1
    return slot


@kernel
def _same_bytes(data: Bytes, first: int, second: int, length: int) -> bool:
    # Unsigned indices and no early exit let the loop use SIMD.
    difference = np.uint8(0)
    for step in range(length):
        difference = np.uint8(difference | data[np.uint64(first + step)] ^ data[np.uint64(second + step)])
    return bool(difference == 0)


@kernel
def _name_key(data: Bytes, number: int, name_at: int, length: int, salt: int) -> int:
    key = number + 1
    for at in range(name_at, name_at + length):
        key = ((key ^ key >> 31) * salt + _u1(data, at)) & _HASH_MASK
    return key | _NAME_KEY


@kernel
def _options_at(data: Bytes, name_at: int, end: int) -> int:
    """Where a PTR's or MPR's OPT_FLAG is."""
    alarm_at = name_at + 1 + _text_length(data, name_at, end)
    return alarm_at + 1 + _text_length(data, alarm_at, end)


@kernel
def _stated_limit(data: Bytes, options_at: int, end: int, side: int) -> int:
    """The bits of a record's low (0) or high (1) limit, or that it has none or leaves it to the default."""
    if options_at + 8 + 4 * side > end or _u1(data, options_at) >> (4 + side) & 1:
        return _DEFAULT_LIMIT
    return _NO_LIMIT if _u1(data, options_at) >> (6 + side) & 1 else _u4(data, options_at + 4 + 4 * side, True)


@kernel
def _pins_of(data: Bytes, body: int, options_at: int, end: int, big: bool) -> tuple[int, int]:
    """Where an MPR's own pin indices are and how many; none if it leaves them to the test's first record."""
    pins_at = options_at + 20
    pins = _u2(data, body + 8, big) if end - body >= 12 else 0
    return (pins_at, pins) if pins_at + 2 * pins <= end else (0, 0)


@kernel
def _close_part(data: Bytes, body: int, end: int, big: bool, part: Longs) -> None:
    part[END_AT], part[HEAD], part[SITE], part[FLAGS] = body - 4, data[body], data[body + 1], data[body + 2]
    for field in range(HARD_BIN, Y + 1):
        at = body + 5 + 2 * (field - HARD_BIN)
        none = 0x8000 if field >= X else 0xFFFF
        value = _u2(data, at, big) if at + 2 <= end else none
        part[field] = ABSENT if value == none else (value ^ 0x8000) - 0x8000 if field >= X else value
    part[ID_AT], part[ID_LENGTH] = body + 18, _text_length(data, body + 17, end)


@kernel
def collect(data: Bytes, stop: int, big: bool, salt: int, scan: Scan) -> tuple[int, int, int, int, int]:
    """The fault, its place, and how many parts, tests and results were filled in."""
    headers, parts, tests, results, slots = scan
    open_parts = np.full(1 << 16, -1, np.int32)  # by head and site
    at, n_headers, n_parts, n_tests, n_results = FAR_BYTES, 0, 0, 0, 0
    while at < stop:
        body, kind = at + 4, _u2(data, at + 2, True)
        end = body + _u2(data, at, big)
        if kind in (PTR, MPR):
            first, n_values = _results_of(data, body, end, kind, big)
            if n_tests + 1 >= len(tests):
                return TOO_MANY_TESTS, at, 0, 0, 0
            number, name_at = _u4(data, body, big), first + 4 * n_values
            length, options_at = _text_length(data, name_at, end), _options_at(data, name_at, end)
            low, high = _stated_limit(data, options_at, end, 0), _stated_limit(data, options_at, end, 1)
            while length > 0 and data[name_at + length] <= 0x20:
                length -= 1

            # The number's latest test is nearly always the one, and is what a blank name inherits.
            latest = _slot(slots, number, salt)
            test = slots[latest, 1] - 1
            known = test >= 0 and (
                length == 0
                or (length == tests[test, NAME_LENGTH] and _same_bytes(data, name_at + 1, tests[test, NAME_AT], length))
            )
            if not known:
                named = _slot(slots, _name_key(data, number, name_at + 1, length, salt), salt)
                if slots[named, 1] == 0:
                    if test < 0 or tests[test, NAME_LENGTH] > 0:
                        test, n_tests = n_tests, n_tests + 1
                        tests[test, NUMBER], tests[test, RECORD_AT], tests[test, PARENT] = number, at, -1
                        tests[test, LOW], tests[test, HIGH] = low, high
                    tests[test, NAME_AT], tests[test, NAME_LENGTH] = name_at + 1, length
                    slots[named, 1] = test + 1
                test = slots[named, 1] - 1
                slots[latest, 1] = test + 1

            pins_at, n_pins = 0, 0
            if kind == MPR:
                pins_at, n_pins = _pins_of(data, body, options_at, end, big)
                if tests[test, PIN_COUNT] == 0:
                    tests[test, PINS_AT], tests[test, PIN_COUNT] = pins_at, n_pins
                elif n_pins == 0:
                    pins_at, n_pins = tests[test, PINS_AT], tests[test, PIN_COUNT]
                if n_pins < n_values:  # a shmoo, or no pins given: results go by position
                    n_pins = 0

            usable = data[body + 6] & (0x3F if kind == PTR else 0x3D) == 0 and data[body + 7] & 0x07 == 0
            part = open_parts[_u2(data, body + 4, True)]
            if usable and n_values > 0 and part < 0:
                return NO_PART, at, 0, 0, 0
            if usable and low != tests[test, LOW] and low != _DEFAULT_LIMIT:
                tests[test, LOW_VARIES] = 1
            if usable and high != tests[test, HIGH] and high != _DEFAULT_LIMIT:
                tests[test, HIGH_VARIES] = 1
            # An unusable result is noted too, so that the later results of a loop keep their places.
            for position in range(n_values if part >= 0 and not data[body + 6] & _NOT_EXECUTED else 0):
                column = test
                if kind == MPR:
                    if n_tests + 1 >= len(tests):
                        return TOO_MANY_TESTS, at, 0, 0, 0
                    pin = _u2(data, pins_at + 2 * position, big) + 1 if n_pins else 0
                    slot = _slot(slots, _PIN_KEY | test << 33 | pin << 16 | position, salt)
                    if slots[slot, 1] == 0:
                        tests[n_tests, PARENT], tests[n_tests, POSITION] = test, position
                        tests[n_tests, PINS_AT], tests[n_tests, PIN_COUNT] = pins_at, n_pins
                        n_tests += 1
                        slots[slot, 1] = n_tests
                    column = slots[slot, 1] - 1
                results[n_results, 0], results[n_results, 1] = part, column
                results[n_results, 2] = _i4(data, first + 4 * position, big) if usable else _NAN_BITS
                n_results += 1
        elif kind in (PIR, PRR):
            socket = _u2(data, body, True)
            if open_parts[socket] < 0:
                open_parts[socket], parts[n_parts, END_AT] = n_parts, -at
                n_parts += 1
            elif kind == PIR:
                return OPEN_PART, -parts[open_parts[socket], END_AT], 0, 0, 0
            if kind == PRR:
                _close_part(data, body, end, big, parts[open_parts[socket]])
                open_parts[socket] = -1
        elif _is_header(kind):
            headers[n_headers] = at
            n_headers += 1
        at = end
    for part in range(n_parts):
        if parts[part, END_AT] < 0:
            return OPEN_PART, -parts[part, END_AT], 0, 0, 0
    return OK, at, n_parts, n_tests, n_results


@kernel
def mark_used(results: Ints, values: Floats, wafer_of_part: Longs, column_of_test: Longs, used: Longs) -> None:
    """Set `used` (wafers, columns) where a die that counts has a result."""
    for result in range(len(results)):
        wafer = wafer_of_part[results[result, 0]]
        if wafer >= 0 and not np.isnan(values[result, 2]):
            used[wafer, column_of_test[results[result, 1]]] = 1


@kernel
def fill(
    results: Ints, values: Floats, places: tuple[Longs, Longs], column_of_test: Longs, starts: Longs, out: Floats
) -> int:
    """Write the results to `out`, where each wafer's column begins at `starts` (wafers, columns), and count them."""
    (wafer_of_part, row_of_part), written = places, 0
    for result in range(len(results)):
        part, value = results[result, 0], values[result, 2]
        if wafer_of_part[part] >= 0 and not np.isnan(value):
            start = starts[wafer_of_part[part], column_of_test[results[result, 1]]]
            out[start + row_of_part[part]] = min(max(value, -LARGEST_RESULT), LARGEST_RESULT)
            written += 1
    return written
