"""Reads a wafer's revisions, with everything that is needed to reproduce one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from waferscreen.errors import NotFoundError
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.shipping import Disposition, Shipping, what_ships
from waferscreen.screening.summary import WaferSummary
from waferscreen.screening.wafer_result import ZpatPositions
from waferscreen.store import tables
from waferscreen_model.wafer import Setup


@dataclass(frozen=True)
class StoredModel:
    id: int
    product: str
    version: str
    sha256: str


@dataclass(frozen=True)
class StoredRecipe:
    id: int
    version: int
    recipe: Recipe


@dataclass(frozen=True)
class StoredFile:
    name: str
    sha256: str
    size_bytes: int


@dataclass(frozen=True)
class Piece:
    """The wafer at `position` in what a submission's files decode to."""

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
    """The revision from which the holds and the measurements have stood as they are."""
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


def encode_results(results: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, results.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(results)
    return bytes(sink.getvalue())


def load_revision(connection: sa.Connection, wafer_id: int, number: int | None = None) -> Revision:
    """The current revision unless `number` names another."""
    revisions = tables.revisions
    query = revisions.select().where(revisions.c.wafer_id == wafer_id).order_by(revisions.c.number.desc()).limit(1)
    row = connection.execute(query if number is None else query.where(revisions.c.number == number)).first()
    if row is None:
        raise NotFoundError(f"Wafer {wafer_id} has no revision {number}.")
    model = find_model(connection, tables.models.c.id == row.model_id)
    assert model
    return Revision(
        wafer_id=wafer_id,
        number=row.number,
        model=model,
        recipe=load_recipe(connection, tables.recipes.c.id == row.recipe_id),
        pieces=_pieces(connection, wafer_id, row.piece_count),
        zpat_positions=row.zpat_positions,
        holds_since=row.holds_since,
        summary=WaferSummary.model_validate(row.summary),
        setup=Setup(**row.setup),
        runtime=row.runtime,
        created_at=row.created_at,
        encoded_results=row.results,
    )


def find_model(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> StoredModel | None:
    row = connection.execute(
        sa.select(*tables.models.c["id", "product", "version", "sha256"]).where(*conditions)
    ).first()
    return StoredModel(*row) if row else None


def load_recipe(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> StoredRecipe:
    """The latest recipe that meets the conditions."""
    recipes = tables.recipes
    row = connection.execute(recipes.select().where(*conditions).order_by(recipes.c.version.desc()).limit(1)).one()
    return StoredRecipe(row.id, row.version, Recipe.model_validate(row.recipe))


def _pieces(connection: sa.Connection, wafer_id: int, count: int) -> tuple[Piece, ...]:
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
