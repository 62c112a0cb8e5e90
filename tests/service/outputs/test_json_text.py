import json
import math

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from waferscreen.outputs.json_text import json_columns, json_rows

SCHEMA = pa.schema({'na"me': pa.string(), "score": pa.float64(), "ships": pa.bool_(), "tests": pa.list_(pa.string())})
ROWS = st.lists(st.tuples(st.none() | st.text(), st.none() | st.floats(), st.booleans(), st.lists(st.text())))


@given(ROWS, st.integers(0, 2))
def test_any_table_or_slice_parses_back_with_null_for_what_is_not_finite(rows, skipped):
    table = pa.Table.from_pylist([dict(zip(SCHEMA.names, row, strict=True)) for row in rows], SCHEMA).slice(skipped)
    expected = [
        row | {"score": row["score"] if math.isfinite(row["score"] or 0) else None} for row in table.to_pylist()
    ]
    assert json.loads(b"[%s]" % json_rows(table)) == expected
    assert json.loads(json_columns(table)) == {name: [row[name] for row in expected] for name in SCHEMA.names}
