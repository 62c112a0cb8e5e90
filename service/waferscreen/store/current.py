"""Writes each die's current result."""

import io
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import chain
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

_ROWS_PER_UPDATE, _ROWS_PER_INSERT = 5000, 200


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
        rows = pa.table({name: column for name, column in columns.items() if column.null_count < len(column)})
        if len(rows):
            insert = _insert_many if connection.dialect.name == "sqlite" else _copy
            target = f"{table.name} ({', '.join([*shared, *rows.column_names])})"
            insert(connection.connection.driver_connection, target, list(shared.values()), rows)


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


def _insert_many(sqlite: Any, target: str, shared: Sequence[object], rows: pa.Table) -> None:
    """Twice as fast as `executemany`. SQLite stores NaN as NULL, and binds a number faster than a bool or None."""
    columns = (column.cast(pa.int8()) if pa.types.is_boolean(column.type) else column for column in rows.columns)
    cells = list(chain.from_iterable(zip(*(column.to_numpy().tolist() for column in columns), strict=True)))
    width = rows.num_columns
    for start in range(0, len(cells), _ROWS_PER_INSERT * width):
        some = cells[start : start + _ROWS_PER_INSERT * width]
        values = ",".join([f"({','.join('?' * width)})"] * (len(some) // width))
        sqlite.execute(f"INSERT INTO {target} SELECT {'?, ' * len(shared)}* FROM (VALUES {values})", [*shared, *some])


def _copy(postgres: Any, target: str, shared: Sequence[object], rows: pa.Table) -> None:
    columns, text = [*(pa.repeat(one, len(rows)) for one in shared), *rows.columns], io.BytesIO()
    pyarrow.csv.write_csv(pa.table(columns, [""] * len(columns)), text, pyarrow.csv.WriteOptions(include_header=False))
    with postgres.cursor() as cursor, cursor.copy(f"COPY {target} FROM STDIN (FORMAT csv)") as copy:
        copy.write(text.getbuffer())
