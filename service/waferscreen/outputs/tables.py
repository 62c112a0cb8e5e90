"""Writes tables as CSV or Parquet, the die table among them."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from waferscreen.outputs.files import replacing
from waferscreen.readers.specs import specs_to_json
from waferscreen.readers.tables.cells import escape_formulas, is_text, stored_type
from waferscreen.readers.tables.columnar import NOTES_KEY, Notes
from waferscreen.readers.tables.columns import DIE_ROLES
from waferscreen.screening.result_table import id_columns
from waferscreen_model.errors import InputError
from waferscreen_model.names import name_key
from waferscreen_model.wafer import Wafer


def table_kind(path: Path) -> Literal["csv", "parquet"]:
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise InputError(f"Cannot tell which format to write to {path}; end its name in .csv or .parquet.")
    return "csv" if suffix == ".csv" else "parquet"


def write_csv(table: pa.Table, stream: BinaryIO, header: bool = True) -> None:
    """No text can run as a formula when the file is opened in a spreadsheet. Lists are joined by semicolons."""
    names = escape_formulas(pa.array(table.column_names, pa.string())).to_pylist()
    safe = pa.Table.from_arrays([_for_csv(column) for column in table.columns], names=names)
    pyarrow.csv.write_csv(safe, stream, pyarrow.csv.WriteOptions(include_header=header))


def table_bytes(table: pa.Table, kind: str) -> bytes:
    stream = io.BytesIO()
    (write_csv if kind == "csv" else pq.write_table)(table, stream)
    return stream.getvalue()


def write_table(table: pa.Table, path: Path) -> None:
    _write(path, table.schema, [table])


def write_die_table(wafers: Sequence[Wafer], path: Path) -> tuple[int, int]:
    """Write one wafer at a time, so that the table is never in memory whole. Returns the dies and tests written."""
    table_kind(path)
    schema, parts = die_tables(wafers)
    return _write(path, schema, parts), len(set(schema.names) - set(DIE_ROLES))


def die_tables(wafers: Sequence[Wafer]) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """The die table's schema, with its `Notes`, and each wafer's rows."""
    tests: dict[str, None] = {}
    notes: dict[bytes, Notes] = {}
    sublots: dict[tuple[str, str], set[str]] = {}
    any_aborted, clocks = False, set[bool]()
    for wafer in wafers:
        tests |= dict.fromkeys(wafer.tests)
        any_aborted |= bool(wafer.aborted.any())
        clocks |= set(np.unique(wafer.local_time[~np.isnan(wafer.tested_at)]).tolist())
        sublots.setdefault((name_key(wafer.lot_key), name_key(wafer.wf_key)), set()).add(wafer.sublot)
        note = Notes([], wafer.setup, specs_to_json(wafer.specs))
        notes.setdefault(msgspec.json.encode(note), note).wafers.append((wafer.lot_key, wafer.wf_key, wafer.sublot))
    if clashes := tests.keys() & DIE_ROLES:
        raise InputError(f"The test {min(clashes)!r} has the name of an id column; rename it.")
    layout = _Layout(tuple(tests), any_aborted, any(len(names) > 1 for names in sublots.values()), clocks)
    for note in () if layout.with_sublots else notes.values():
        note.wafers = [names[:2] for names in note.wafers]
    schema = _die_table(wafers[0].take(np.arange(0)), layout).schema
    metadata = {NOTES_KEY: msgspec.json.encode(list(notes.values()))}
    return schema.with_metadata(metadata), (_die_table(wafer, layout) for wafer in wafers)


@dataclass(frozen=True)
class _Layout:
    tests: tuple[str, ...]
    with_aborted: bool
    with_sublots: bool
    """Only where they tell wafers apart."""
    clocks: set[bool]
    """The values of `Wafer.local_time` that occur."""


def _times(wafer: Wafer, clocks: set[bool]) -> pa.Array:
    """A local time is written without a zone. One column can hold both kinds only as text."""
    microseconds = np.round(np.nan_to_num(wafer.tested_at) * 1e6).astype(np.int64)
    local, zoned = (
        pa.array(microseconds, pa.timestamp("us", zone), np.isnan(wafer.tested_at)) for zone in (None, "UTC")
    )
    if len(clocks) > 1:
        return pc.if_else(wafer.local_time, local.cast(pa.string()), zoned.cast(pa.string()))
    return local if True in clocks else zoned


def _die_table(wafer: Wafer, layout: _Layout) -> pa.Table:
    ids = id_columns(wafer) | {
        "tested_at": _times(wafer, layout.clocks),
        "passed": pa.array(wafer.passed, mask=~wafer.has_verdict),
        "aborted": pa.array(wafer.aborted),
    }
    wanted = {"aborted": layout.with_aborted, "sublot": layout.with_sublots}
    columns, tests = {name: ids[name] for name in DIE_ROLES if wanted.get(name, True)}, layout.tests
    results = {
        test: pa.array(values, from_pandas=True) for test, values in zip(wafer.tests, wafer.values.T, strict=True)
    }
    empty = pa.nulls(len(wafer), pa.float32())
    return pa.table(columns | {test: results.get(test, empty) for test in tests})


def _write(path: Path, schema: pa.Schema, parts: Iterable[pa.Table]) -> int:
    """Returns how many rows there were."""
    kind, rows = table_kind(path), 0
    # Measurements seldom repeat, so a dictionary would only make them larger and slower.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with replacing(path) as stream, ExitStack() as stack:
        parquet = kind == "parquet" and stack.enter_context(pq.ParquetWriter(stream, schema, use_dictionary=repeating))
        for index, part in enumerate(parts):
            rows += len(part)
            if parquet:
                parquet.write_table(part)
            else:
                write_csv(part, stream, header=index == 0)
    return rows


def _for_csv(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ";")
    return escape_formulas(column.cast(pa.string())) if is_text(stored_type(column.type)) else column
