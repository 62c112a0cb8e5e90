"""A lot as JSON."""

from collections import Counter
from dataclasses import replace
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from waferscreen.readers.containers import CutShortError
from waferscreen.readers.dies import Names, check_names, tidy_name
from waferscreen.readers.options import Limits, ReadOptions, check_limit
from waferscreen.readers.specs import JsonSpec, specs_from_json
from waferscreen.readers.tables.columns import Columns
from waferscreen.readers.tables.sheet import Sheet, read_rows
from waferscreen.readers.tables.wide import with_tests
from waferscreen_model.compiled import kernel
from waferscreen_model.errors import InputError, LimitError
from waferscreen_model.wafer import Floats, Setup, Wafer

_Name = Annotated[str, msgspec.Meta(min_length=1)]
_Whole = int | float | None


class _DieIds(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, gc=False):
    die_x: _Whole = None
    die_y: _Whole = None
    part_id: str | int | None = None
    tested_at: str | float | None = None
    site: _Whole = None
    hard_bin: _Whole = None
    soft_bin: _Whole = None
    passed: bool | None = None
    aborted: bool | None = None


class JsonDie(_DieIds, kw_only=True):
    """One die, with a value or null for each of the lot's tests."""

    values: list[float | None]


class JsonWafer(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    wf_key: str | int | None = None
    dies: list[JsonDie]


class JsonLot(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A lot's tests, and its wafers' dies."""

    lot_key: str | int | None = None
    sublot: str | int | None = None
    tests: list[_Name]
    wafers: list[JsonWafer]
    specs: dict[str, JsonSpec] = {}
    setup: Setup = Setup()


# The same, with each die's values left undecoded until its turn: as Python floats they take eight times the room.
class _Die(_DieIds, kw_only=True):
    values: msgspec.Raw


class _Wafer(JsonWafer, kw_only=True):
    dies: list[_Die]  # type: ignore[assignment]


class _Lot(JsonLot, kw_only=True):
    wafers: list[_Wafer]  # type: ignore[assignment]


def read_json(data: bytes, options: ReadOptions) -> list[Wafer]:
    _check_structure(data, options.limits)
    try:
        lot = msgspec.json.decode(data, type=_Lot)
    except msgspec.DecodeError as error:
        if "truncated" in str(error):
            raise CutShortError(f"the JSON is cut short at byte {len(data)}.") from error
        raise InputError(f"not a JSON lot: {error}.") from error
    tests = _tests(lot, options)
    dies = [die for wafer in lot.wafers for die in wafer.dies]
    options.limits.check_shape(len(dies), len(tests))
    sheet = _id_sheet(lot, dies)
    rows = read_rows(sheet, Columns({name: at for at, name in enumerate(sheet.schema.names)}, []), options)
    matrix = _matrix(dies, tests, sheet)
    wafers = with_tests(rows.groups(options), tests, lambda block: matrix.T[block.start : block.stop])
    return [replace(wafer, specs=specs_from_json(lot.specs)) for wafer in wafers]


def _tests(lot: _Lot, options: ReadOptions) -> tuple[str, ...]:
    tests = tuple(tidy_name(test) for test in lot.tests)
    check_names(tests, "test name")
    check_names([msgspec.json.encode(lot.setup).decode().replace("\\u0000", "\0")], "setup", longest=2000)
    if not tests and options.needs_tests:
        raise InputError("`tests` is empty.")
    if repeated := [test for test, uses in Counter(tests).items() if uses > 1]:
        raise InputError(f"`tests` names {repeated[0]!r} more than once.")
    return tests


def _id_sheet(lot: _Lot, dies: list[_Die]) -> Sheet:
    sizes = [len(wafer.dies) for wafer in lot.wafers]
    starts = np.cumsum([0, *sizes])
    columns: dict[str, Any] = {
        name: _as_text([getattr(die, name) for die in dies]) for name in _DieIds.__struct_fields__
    }
    columns["wf_key"] = _as_text([wafer.wf_key for wafer in lot.wafers]).take(np.repeat(np.arange(len(sizes)), sizes))
    table = pa.table(columns)

    def place(row: int) -> str:
        wafer = int(np.searchsorted(starts, row, side="right")) - 1
        return f"wafers[{wafer}].dies[{row - starts[wafer]}]"

    names = Names(*("" if name is None else tidy_name(str(name)) for name in (lot.lot_key, None, lot.sublot)))
    return Sheet(table.schema, len(dies), lambda at: table.select(at).columns, place, wafer=names, setup=lot.setup)


def _as_text(cells: list[Any]) -> pa.Array:
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _matrix(dies: list[_Die], tests: tuple[str, ...], sheet: Sheet) -> Floats:
    decode = msgspec.json.Decoder(list[float | None]).decode
    matrix = np.empty((len(dies), len(tests)), dtype=np.float32)
    with np.errstate(over="ignore"):
        for row, die in enumerate(dies):
            try:
                values = decode(die.values)
            except msgspec.DecodeError as error:
                raise InputError(f"{sheet.place(row)}.values: {error}; give a number or null.") from error
            if len(values) != len(tests):
                raise InputError(f"{sheet.place(row)} has {len(values)} values for {len(tests)} tests.")
            matrix[row] = values
    return matrix


def _check_structure(data: bytes, limits: Limits) -> None:
    """msgspec has no limit on items: it builds 583 MB from 49 MB of empty dies, which this counts in 0.04 s."""
    depth, objects, longest = _measure(np.frombuffer(data, dtype=np.uint8), limits.json_depth)
    if depth > limits.json_depth:
        raise LimitError(f"the JSON is nested deeper than the limit of {limits.json_depth} levels.")
    check_limit(objects - limits.wafers - limits.tests, limits.dies, "dies")
    check_limit(longest, max(limits.dies, limits.tests), "items in a JSON list")


@kernel
def _measure(data: NDArray[np.uint8], most_depth: int) -> tuple[int, int, int]:
    """The depth (as far as one past `most_depth`), the number of objects and the length of the longest list."""
    items = np.zeros(most_depth + 1, dtype=np.int64)
    depth = deepest = objects = longest = 0
    quoted = escaped = False
    for byte in data:
        if quoted:
            quoted, escaped = escaped or byte != 0x22, byte == 0x5C and not escaped
        elif byte == 0x2C:  # ,
            items[depth] += 1
            longest = max(longest, items[depth] + 1)
        elif byte == 0x22:  # "
            quoted = True
        elif byte | 0x20 == 0x7B:  # [ or {
            depth, objects = depth + 1, objects + (byte == 0x7B)
            deepest = max(deepest, depth)
            if depth > most_depth:
                break
            items[depth] = 0
        elif byte | 0x20 == 0x7D:  # ] or }
            depth = max(depth - 1, 0)
    return deepest, objects, longest
