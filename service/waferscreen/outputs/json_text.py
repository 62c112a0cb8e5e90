"""Arrow columns as JSON, without a Python object for each die."""

import json

import pyarrow as pa
import pyarrow.compute as pc


def json_values(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The JSON text of each value. NaN and infinity become null."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_list(array.type):
        items = pc.binary_join(pa.ListArray.from_arrays(array.offsets, json_values(array.values)), ",")
        text = pc.binary_join_element_wise("[", items, "]", "")
    elif pa.types.is_string(array.type):
        coded = array.dictionary_encode()
        text = pa.array(map(json.dumps, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)
    elif pa.types.is_floating(array.type):
        text = pc.if_else(pc.is_finite(array), array, None).cast(pa.string())
    else:
        text = array.cast(pa.string())
    return text.fill_null("null")


def json_rows(table: pa.Table) -> bytes:
    """One object for each row, joined by commas."""
    parts = []
    for index, name in enumerate(table.column_names):
        parts += [("," if index else "{") + json.dumps(name) + ":", json_values(table[name])]
    return _joined(pc.binary_join_element_wise(*parts, "}", ""))


def json_columns(table: pa.Table) -> bytes:
    """One object, with a list for each column."""
    members = (
        b"%s:[%s]" % (json.dumps(name).encode(), _joined(json_values(table[name]))) for name in table.column_names
    )
    return b"{%s}" % b",".join(members)


def _joined(texts: pa.Array) -> bytes:
    return bytes(pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), ",")[0].as_buffer())
