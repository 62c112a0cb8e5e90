"""Writes each die's current result."""

import io
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import sqlalchemy as sa

from waferscreen.outputs.json_text import json_values
from waferscreen.screening.result_table import decided
from waferscreen.screening.shipping import WITHDRAWN
from waferscreen.store import tables
from waferscreen_model.wafer import Mask

_ROWS_PER_UPDATE = 5000


def replace_dies(connection: sa.Connection, wafer_id: int, product: str, at: datetime, results: pa.Table) -> None:
    standing = ~decided(results, WITHDRAWN)
    shared = {"wafer_id": wafer_id, "product": product, "scored_at": _time_text(connection, at)}
    dies = {name: results[name] for name in tables.dies.c.keys() if name in results.column_names}  # noqa: SIM118
    for name in ("top_tests", "rules"):
        dies[name] = json_values(dies[name])
    dies["die_row"] = pa.array(np.arange(len(results), dtype=np.int32))
    if not standing.all():
        dies = {name: column.filter(standing) for name, column in dies.items()}
    for table, columns in ((tables.dies, dies), (tables.die_tests, _ranked_tests(results))):
        connection.execute(table.delete().where(table.c.wafer_id == wafer_id))
        count = len(columns["die_row"])
        _copy(connection, table, pa.table({**columns, **{name: pa.repeat(one, count) for name, one in shared.items()}}))


def update_ships(connection: sa.Connection, wafer_id: int, before: Mask, after: Mask) -> None:
    dies = tables.dies
    changed = np.flatnonzero(before != after).tolist()
    for start in range(0, len(changed), _ROWS_PER_UPDATE):
        chosen = (dies.c.wafer_id == wafer_id) & dies.c.die_row.in_(changed[start : start + _ROWS_PER_UPDATE])
        connection.execute(dies.update().where(chosen).values(ships=~dies.c.ships))


def _ranked_tests(results: pa.Table) -> dict[str, pa.Array]:
    lists = results["top_tests"].combine_chunks()
    rows = pc.list_parent_indices(lists).to_numpy()
    rank = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
    return {"die_row": pa.array(rows), "rank": pa.array(rank), "test": lists.flatten()}


def _time_text(connection: sa.Connection, at: datetime) -> str:
    """SQLite compares times as text, so this has to be the very form that SQLAlchemy writes there."""
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}" + ("" if connection.dialect.name == "sqlite" else "+00")


def _copy(connection: sa.Connection, table: sa.Table, rows: pa.Table) -> None:
    target = f"{table.name} ({', '.join(rows.column_names)})"
    driver: Any = connection.connection.driver_connection
    if connection.dialect.name == "sqlite":
        values = zip(*(column.to_pylist() for column in rows.columns), strict=True)
        driver.executemany(f"INSERT INTO {target} VALUES ({', '.join('?' * rows.num_columns)})", values)
        return
    text = io.BytesIO()
    pyarrow.csv.write_csv(rows, text, pyarrow.csv.WriteOptions(include_header=False))
    with driver.cursor() as cursor, cursor.copy(f"COPY {target} FROM STDIN (FORMAT csv)") as copy:
        copy.write(text.getbuffer())
