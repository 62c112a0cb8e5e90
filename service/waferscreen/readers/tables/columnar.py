"""Parquet and Arrow. Both are read a few columns at a time, whatever their row groups or batches."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from waferscreen.readers.containers import Body, CutShortError
from waferscreen.readers.dies import tidy_name
from waferscreen.readers.options import MIB, ReadOptions, check_limit
from waferscreen.readers.specs import JsonSpec, specs_from_json
from waferscreen.readers.tables import long
from waferscreen.readers.tables.cells import is_text
from waferscreen.readers.tables.columns import classify
from waferscreen.readers.tables.sheet import Sheet
from waferscreen.readers.tables.tabular import read_sheet
from waferscreen_model.wafer import Setup, Wafer

NOTES_KEY = b"waferscreen"
_MESSAGE_MARK = b"\xff\xff\xff\xff"
_END_OF_STREAM = _MESSAGE_MARK + bytes(4)
_BYTES_PER_DIE = 400
_FETCH_BYTES = 128 * MIB


class Notes(msgspec.Struct):
    """What a die table has no column for. A list of these is kept in the schema's metadata."""

    wafers: list[tuple[str, ...]]
    """Each one's lot and wafer id, and its sublot if the table has that column."""
    setup: Setup
    specs: dict[str, JsonSpec]


def read_columnar(body: Body, options: ReadOptions) -> list[Wafer]:
    with _reporting_damage(body):
        sheet, _ = _open(body, options)
        return with_notes(read_sheet(sheet, options), (sheet.schema.metadata or {}).get(NOTES_KEY, b"[]"))


def with_notes(wafers: list[Wafer], encoded: bytes) -> list[Wafer]:
    notes = msgspec.json.decode(encoded, type=list[Notes])
    known = {
        key: (note.setup, specs) for note in notes for specs in [specs_from_json(note.specs)] for key in note.wafers
    }
    for index, wafer in enumerate(wafers):
        names = (wafer.lot_key, wafer.wf_key, wafer.sublot)
        if found := known.get(names) or known.get(names[:2]):
            wafers[index] = replace(wafer, setup=found[0], specs=found[1])
    return wafers


def estimate_columnar(body: Body, options: ReadOptions) -> int:
    with _reporting_damage(body):
        sheet, stored_bytes = _open(body, options)
    layout = classify(sheet.schema.names, options.columns)
    if layout.is_long:
        return sheet.rows * long.BYTES_PER_ROW + stored_bytes
    options.limits.check_shape(sheet.rows, len(layout.others))
    texts = len(sheet.text_columns(layout.others))
    matrix = sheet.rows * (4 * len(layout.others) + 16 * texts + _BYTES_PER_DIE)
    # Whatever is stored beyond eight-byte numbers and their dictionaries may be text, which is held whole.
    return matrix + min(_FETCH_BYTES, 4 * matrix) + 2 * max(0, stored_bytes - 12 * sheet.rows * len(sheet.schema))


@contextmanager
def _reporting_damage(body: Body) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, LookupError, struct.error, msgspec.DecodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        cause = str(error).replace(str(body.path), body.name)[:200].strip()
        raise CutShortError(f"the {body.kind.title()} file is cut short or damaged ({cause}).") from error


def _open(body: Body, options: ReadOptions) -> tuple[Sheet, int]:
    """The table, and its size once decompressed."""
    sheet, stored_bytes = _open_parquet(body.path) if body.kind == "parquet" else _open_arrow(body.path)
    check_limit(stored_bytes, options.limits.binary_bytes, f"bytes of {body.kind}, decompressed")
    trimmed = pa.schema([field.with_name(tidy_name(field.name)) for field in sheet.schema], sheet.schema.metadata)
    return replace(sheet, schema=trimmed), stored_bytes


def _checked(table: pa.Table, rows: int) -> list[pa.ChunkedArray]:
    table.validate(full=True)
    if table.num_rows != rows:
        raise ValueError(f"{table.num_rows} rows where {rows} were declared")
    return list(table.columns)


def _open_parquet(path: Path) -> tuple[Sheet, int]:
    with pq.ParquetFile(path) as file:
        metadata, schema, leaves = file.metadata, file.schema_arrow, file.reader.column_paths
    # A nested field has several leaves, so positions in the schema are not positions in the file.
    leaf_of = {path[0]: leaf for leaf, path in enumerate(leaves)}
    names, types = schema.names, schema.types

    def fetch(positions: Sequence[int]) -> list[pa.ChunkedArray]:
        # Text stays encoded: one long value repeated down a column is small in the file and must stay small.
        texts = [leaf_of[names[at]] for at in positions if is_text(types[at])]
        with closing(pq.ParquetReader()) as reader:  # ParquetFile would index all the columns for each fetch
            reader.open(
                path, metadata=metadata, read_dictionary=texts, pre_buffer=False, page_checksum_verification=True
            )
            table = reader.read_all([leaf_of[names[at]] for at in positions], use_threads=False)
        return _checked(table, metadata.num_rows)

    stored_bytes = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    return Sheet(schema, metadata.num_rows, fetch), stored_bytes


def _open_arrow(path: Path) -> tuple[Sheet, int]:
    rows = stored_bytes = 0
    for message in pa.ipc.MessageReader.open_stream(_arrow_stream(path)):
        if message.type != "schema":
            batch_rows, batch_bytes = _batch_size(message)
            rows, stored_bytes = rows + batch_rows, stored_bytes + batch_bytes

    def fetch(positions: Sequence[int]) -> list[pa.ChunkedArray]:
        # Mapped anew each time, so that the pages of columns already read leave the process's memory.
        only = pa.ipc.IpcReadOptions(included_fields=list(positions), use_threads=False)
        return _checked(pa.ipc.open_stream(_arrow_stream(path), options=only).read_all(), rows)

    return Sheet(pa.ipc.open_stream(_arrow_stream(path)).schema, rows, fetch), stored_bytes


def _arrow_stream(path: Path) -> pa.Buffer:
    """The stream of messages, which the file format wraps in a magic word and a footer."""
    with pa.memory_map(str(path)) as file:
        data = file.read_buffer()
    head, tail = data[:72].to_pybytes(), data[-8:].to_pybytes()
    if not tail.endswith(b"ARROW1" if head.startswith(b"ARROW1") else _END_OF_STREAM):
        raise ValueError("its end marker is missing")
    return data[head.index(_MESSAGE_MARK) :]


def _batch_size(message: pa.Message) -> tuple[int, int]:
    """A batch's rows and decompressed bytes, from its flatbuffer."""
    # pyarrow tells them only by decompressing: 1 GB and 2.6 s for a 33 kB file of zeros, which this sizes in 1 ms.
    meta = memoryview(message.metadata)

    def number(code: str, at: int) -> int:
        return int(struct.unpack_from(code, meta, at)[0])

    def field(table: int, slot: int) -> int:
        slots = table - number("<i", table)
        offset = number("<H", slots + 4 + 2 * slot) if 4 + 2 * slot < number("<H", slots) else 0
        return table + offset if offset else 0

    def child(table: int, slot: int) -> int:
        at = field(table, slot)
        return at + number("<I", at)

    batch, is_dictionary = child(number("<I", 0), 2), message.type == "dictionary"
    batch = child(batch, 1) if is_dictionary else batch
    rows = max(0, number("<q", field(batch, 0))) if field(batch, 0) and not is_dictionary else 0
    if not field(batch, 3):  # not compressed
        return rows, message.body.size
    buffers = child(batch, 2)
    spans = struct.iter_unpack("<qq", meta[buffers + 4 : buffers + 4 + 16 * number("<I", buffers)])
    return rows, sum(max(size, struct.unpack_from("<q", message.body, at)[0]) for at, size in spans if size >= 8)
