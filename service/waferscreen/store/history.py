"""Reads a wafer's revisions, with everything that is needed to reproduce one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa

from waferscreen.errors import NotFoundError
from waferscreen.screening.shipping import Disposition, Shipping, what_ships
from waferscreen.screening.summary import WaferSummary
from waferscreen.screening.wafer_result import ZpatPositions
from waferscreen.store import tables
from waferscreen.store.database import Connection
from waferscreen.store.products import StoredModel, StoredRecipe, find_models, find_recipe
from waferscreen_model.wafer import Setup


@dataclass(frozen=True)
class StoredFile:
    name: str
    sha256: str
    size_bytes: int


@dataclass(frozen=True)
class Piece:
    """The dies of one wafer that came in one submission. `position` is that wafer's place among the submission's."""

    submission_id: str
    position: int
    read_options: dict[str, Any]
    files: tuple[StoredFile, ...]


@dataclass(frozen=True, eq=False)
class Revision:
    wafer_id: int
    number: int
    model: StoredModel
    recipe: StoredRecipe
    pieces: tuple[Piece, ...]
    zpat_positions: ZpatPositions | None
    holds_since: int
    """The last revision that brought new measurements or a new hold. An earlier release of the wafer is void."""
    summary: WaferSummary
    setup: Setup
    runtime: str
    created_at: datetime
    encoded_results: bytes = field(repr=False)

    @cached_property
    def results(self) -> pa.Table:
        """The result table, with `tested_in` (the revision of the die's last test) and `screened_before` (a retest).

        Its `ships` and `wafer_status` know nothing of dispositions: `shipping` has the last word.
        """
        return pa.ipc.open_stream(self.encoded_results).read_all()

    def shipping(self, dispositions: Sequence[Disposition]) -> Shipping:
        return what_ships(self.results, bool(self.summary.holds), self.holds_since, dispositions)


@dataclass(frozen=True, eq=False)
class Basis:
    """What a wafer's next revision builds on: its current one, if any, and its lot's Z-PAT positions."""

    previous: Revision | None
    zpat_positions: ZpatPositions | None

    @property
    def next_number(self) -> int:
        return self.previous.number + 1 if self.previous else 1


class WaferKey(NamedTuple):
    """Names a wafer within its product. `population` is blank unless the wafer has no ids of its own."""

    lot_key: str
    wf_key: str
    population: str


def encode_results(results: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, results.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(results)
    return bytes(sink.getvalue())


def load_revision(connection: Connection, wafer_id: int, number: int | None = None) -> Revision:
    """The current revision unless `number` names another."""
    revisions = tables.revisions
    query = revisions.select().where(revisions.c.wafer_id == wafer_id).order_by(revisions.c.number.desc()).limit(1)
    row = connection.execute(query if number is None else query.where(revisions.c.number == number)).first()
    if row is None:
        raise NotFoundError(f"Wafer {wafer_id} has no revision {number}.")
    return Revision(
        wafer_id=wafer_id,
        number=row.number,
        model=find_models(connection, id=row.model_id)[0],
        recipe=find_recipe(connection, id=row.recipe_id),
        pieces=_pieces(connection, wafer_id, row.piece_count),
        zpat_positions=row.zpat_positions,
        holds_since=row.holds_since,
        summary=WaferSummary.model_validate(row.summary),
        setup=Setup(**row.setup),
        runtime=row.runtime,
        created_at=row.created_at,
        encoded_results=row.results,
    )


def load_bases(connection: Connection, product: str, keys: Sequence[WaferKey]) -> list[Basis]:
    lots, wafers = tables.lots, tables.wafers
    rows = connection.execute(
        sa.select(*lots.c["lot_key", "zpat_positions"], *wafers.c["id", "wf_key", "population"])
        .select_from(lots.outerjoin(wafers, wafers.c.lot_id == lots.c.id))
        .where(lots.c.product == product, lots.c.lot_key.in_({key.lot_key for key in keys}))
    ).all()
    positions = {row.lot_key: row.zpat_positions for row in rows}
    ids = {WaferKey(row.lot_key, row.wf_key, row.population): row.id for row in rows}
    previous = {key: load_revision(connection, ids[key]) for key in keys if key in ids}
    return [Basis(previous.get(key), positions.get(key.lot_key)) for key in keys]


def _pieces(connection: Connection, wafer_id: int, count: int) -> tuple[Piece, ...]:
    pieces, submissions, files = tables.pieces, tables.submissions, tables.submission_files
    rows = connection.execute(
        sa.select(pieces, submissions.c.read_options, *files.c["name", "sha256", "size_bytes"])
        .select_from(pieces.join(submissions).join(files))
        .where(pieces.c.wafer_id == wafer_id, pieces.c.number <= count)
        .order_by(pieces.c.number, files.c.position)
    )
    return tuple(
        Piece(*origin, tuple(StoredFile(row.name, row.sha256, row.size_bytes) for row in group))
        for origin, group in groupby(rows, lambda row: (row.submission_id, row.position, row.read_options))
    )
