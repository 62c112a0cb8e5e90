"""A revision's results as bytes.

The revision's own row keeps each die's verdict for good. The whole table is kept beside it, but may be dropped when
the next piece only adds dies: every score moves with each piece, so the tables would grow with the square of their
number. A table that was dropped can be worked out again from the files.
"""

import zlib

import pyarrow as pa
import pyarrow.compute as pc

from waferscreen.screening.die_rows import only_ids, with_columns
from waferscreen.screening.result_table import JUDGED_SCHEMA

STORED_SCHEMA = pa.schema(
    [*JUDGED_SCHEMA, ("fingerprint", pa.int32()), ("tested_in", pa.int32()), ("same_as", pa.int32())]
)
"""`tested_in` is the revision in which the die's attempts last changed. `screening.die_rows` explains the others."""

VERDICTS = ["decision", "eligible", "attempts", "screened_before", "in_doubt", "rejected_at", "tested_in", "same_as"]


def encode_table(results: pa.Table) -> bytes:
    return _encode(results, "zstd")


def decode_table(encoded: bytes) -> pa.Table:
    table = pa.ipc.open_stream(encoded).read_all()
    columns = {field.name: pa.nulls(len(table), field.type) for field in STORED_SCHEMA}
    if "eligible" not in table.column_names:  # The first format.
        columns["eligible"] = pc.and_not(table["ships"], table["screened_before"])
        columns["in_doubt"] = pa.repeat(False, len(table))
    return pa.table(columns | dict(zip(table.column_names, table.columns, strict=True))).select(list(columns))


def encode_verdicts(results: pa.Table) -> bytes:
    """Compressed as a whole, since the headers are most of it where there are few dies."""
    verdicts = with_columns(
        results.select(VERDICTS), {"decision": results["decision"].combine_chunks().dictionary_encode()}
    )
    return zlib.compress(_encode(verdicts, None), level=1)


def decode_verdicts(encoded: bytes, later: pa.Table) -> pa.Table:
    """A result table with no scores. Its ids are those of a `later` revision, since no die changes its row."""
    verdicts = pa.ipc.open_stream(zlib.decompress(encoded)).read_all()
    columns = {name: verdicts[name].cast(STORED_SCHEMA.field(name).type) for name in verdicts.column_names}
    return with_columns(only_ids(later.slice(0, len(verdicts))), columns)


def _encode(table: pa.Table, compression: str | None) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table.combine_chunks())
    return bytes(sink.getvalue())
