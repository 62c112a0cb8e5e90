"""Small wafers as tables, and back as plain lists to compare."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from waferscreen_model.wafer import ABSENT, DIE_COLUMNS


def rows(wafer):
    """The matrix, with None for a gap."""
    return [[None if np.isnan(value) else float(str(value)) for value in row] for row in wafer.values]


def by_position(wafer):
    """Each die's results by test name, and its verdict."""
    return {
        (int(x), int(y)): ({test: value for test, value in zip(wafer.tests, row, strict=True) if value is not None}, ok)
        for x, y, row, ok in zip(wafer.die_x, wafer.die_y, rows(wafer), wafer.passed.tolist(), strict=True)
    }


def assert_same(first, second):
    assert (first.lot_key, first.wf_key, first.tests) == (second.lot_key, second.wf_key, second.tests)
    for name in ("values", *DIE_COLUMNS):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), err_msg=name, strict=True)


def parquet(columns, **options):
    stream = io.BytesIO()
    pq.write_table(pa.table(columns), stream, **options)
    return stream.getvalue()


def arrow(columns, writer=pa.ipc.new_file, compression=None, batch=None):
    table, stream = pa.table(columns), io.BytesIO()
    with writer(stream, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as out:
        out.write_table(table, max_chunksize=batch)
    return stream.getvalue()


def json_lot(wafer):
    names = [name for name in DIE_COLUMNS if name not in ("has_verdict", "local_time", "retests_back")]
    columns = [getattr(wafer, name).tolist() for name in names]
    local = np.datetime_as_string(np.nan_to_num(wafer.tested_at).astype("datetime64[s]")).astype(object)
    columns[names.index("tested_at")] = np.where(wafer.local_time, local, wafer.tested_at).tolist()
    dies = [
        {name: cell for name, cell in zip(names, cells, strict=True) if cell == cell and cell != ABSENT}
        | {"values": values}
        for values, *cells in zip(rows(wafer), *columns, strict=True)
    ]
    return json.dumps(
        {"lot_key": wafer.lot_key, "tests": wafer.tests, "wafers": [{"wf_key": wafer.wf_key, "dies": dies}]}
    )
