"""Reads a wafer's revisions, with everything that is needed to reproduce one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import groupby, starmap
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from numpy.typing import NDArray

from waferscreen.errors import NotFoundError
from waferscreen.screening.outcomes import dies_by_outcome
from waferscreen.screening.result_table import decided
from waferscreen.screening.shipping import WITHDRAWN, Disposition, Shipping, own_shipping, what_ships
from waferscreen.screening.summary import WaferSummary
from waferscreen.screening.wafer_result import ZpatPositions
from waferscreen.store import tables
from waferscreen.store.database import Connection, Row
from waferscreen.store.products import StoredModel, StoredRecipe, find_models, find_recipe
from waferscreen.store.result_tables import decode_table, decode_verdicts
from waferscreen.store.rows import find_rows
from waferscreen_model.names import name_key
from waferscreen_model.wafer import Indices, Mask, Setup

SUBLOT = "sublot:"


class WaferKey(NamedTuple):
    """Names a wafer within its product."""

    lot_key: str
    wf_key: str
    population: str
    """Blank, unless the wafer lacks ids of its own, or is a later `SUBLOT` with the names of another."""

    @property
    def match(self) -> "WaferKey":
        """The same for all the wafers that a file with these names could be of."""
        population = "" if self.population.startswith(SUBLOT) else self.population
        return WaferKey(name_key(self.lot_key), name_key(self.wf_key), population)


@dataclass(frozen=True)
class StoredFile:
    name: str
    sha256: str
    size_bytes: int


class SourceId(NamedTuple):
    """Finds a wafer in a submission's files. The first format knew no sublots, and has None for any."""

    lot_key: str
    wf_key: str
    sublot: str | None
    number: int | None
    """Which of those with these very names, from 0."""
    ambiguous: bool = False


@dataclass(frozen=True)
class Piece:
    """The rows of one wafer that came in one submission."""

    number: int
    submission_id: str
    sources: tuple[SourceId, ...]
    read_options: dict[str, Any]
    files: tuple[StoredFile, ...]


class Seen(NamedTuple):
    """A wafer at an earlier insertion, at one moment."""

    wafer_id: int
    revision: int
    dispositions: int
    """How many had been made."""
    digest: str
    """Of all that a later insertion takes from it."""


class Link(NamedTuple):
    product: str
    awaited: bool
    wafers: tuple[Seen, ...]

    @property
    def state(self) -> object:
        return self.product, self.awaited, [seen.digest for seen in self.wafers]


@dataclass(frozen=True, eq=False)
class Revision:
    wafer_id: int
    number: int
    format: int
    model: StoredModel
    recipe: StoredRecipe
    pieces: tuple[Piece, ...]
    """In order of arrival, without those that are withdrawn."""
    piece_count: int
    unique_part_ids: bool
    """Once parts have been merged by id they stay so, whatever a later recipe says."""
    zpat_positions: ZpatPositions | None
    links: tuple[Link, ...]
    holds_since: int
    """The last revision that brought new measurements or a new hold. An earlier release of the wafer is void."""
    summary: WaferSummary
    setup: Setup
    runtime: str
    created_at: datetime
    encoded_table: bytes = field(repr=False)
    encoded_verdicts: bytes | None = field(repr=False)
    """Only if the revision's own table was dropped. `encoded_table` is then a later one's."""

    @cached_property
    def results(self) -> pa.Table:
        """In `STORED_SCHEMA`, with a row for each die row. `shipping` has the last word on what ships."""
        table = decode_table(self.encoded_table)
        return table if self.encoded_verdicts is None else decode_verdicts(self.encoded_verdicts, table)

    @cached_property
    def standing(self) -> Indices:
        """The rows that are not withdrawn."""
        return np.flatnonzero(~decided(self.results, WITHDRAWN))

    def by_row(self, of_standing: NDArray[Any], fill: float) -> NDArray[Any]:
        values = np.full(len(self.results), fill, of_standing.dtype)
        values[self.standing] = of_standing
        return values

    def shipping(self, dispositions: Sequence[Disposition]) -> Shipping:
        return what_ships(self.results, self.summary.holds, self.holds_since, dispositions)

    def outcomes(self, shipping: Shipping) -> dict[str, Mask]:
        return dies_by_outcome(self.results, shipping, self.summary.threshold, self.recipe.recipe.binding_rules)

    def own_shipping(self, dispositions: Sequence[Disposition]) -> Shipping:
        return own_shipping(self.results, self.summary.holds, self.holds_since, dispositions)


@dataclass(frozen=True, eq=False)
class StoredEarlier:
    link: Link
    wafers: Sequence[tuple[Revision, Shipping]]
    """Each with what that insertion alone would ship."""


@dataclass(frozen=True, eq=False)
class Basis:
    """What a wafer's next revision builds on: its current one, if any, and what other wafers say of it."""

    key: WaferKey
    previous: Revision | None
    zpat_positions: ZpatPositions | None
    released: bool = False
    """An engineer has released the holds of `previous`."""
    earlier: tuple[StoredEarlier, ...] = ()

    @property
    def has_news_from_earlier(self) -> bool:
        before = self.previous.links if self.previous else ()
        return [one.link.state for one in self.earlier] != [link.state for link in before]

    @property
    def next_number(self) -> int:
        return self.previous.number + 1 if self.previous else 1

    @property
    def pieces(self) -> tuple[Piece, ...]:
        return self.previous.pieces if self.previous else ()


def load_revision(connection: Connection, wafer_id: int, number: int | None = None) -> Revision:
    """The current revision unless `number` names another."""
    revisions, kept = tables.revisions, tables.result_tables
    query = revisions.select().where(revisions.c.wafer_id == wafer_id).order_by(revisions.c.number.desc()).limit(1)
    row = connection.execute(query if number is None else query.where(revisions.c.number == number)).first()
    if row is None:
        raise NotFoundError(f"Wafer {wafer_id} has no revision {number}.")
    table_of, table = row.number, row.results
    if row.format > 1:
        query = sa.select(*kept.c["revision", "results"]).where(
            kept.c.wafer_id == wafer_id, kept.c.revision >= table_of
        )
        table_of, table = connection.execute(query.order_by(kept.c.revision).limit(1)).one()
    pieces = _pieces(connection, row)
    return Revision(
        wafer_id=wafer_id,
        number=row.number,
        format=row.format,
        model=find_models(connection, id=row.model_id)[0],
        recipe=find_recipe(connection, id=row.recipe_id),
        pieces=pieces,
        piece_count=row.piece_count,
        unique_part_ids=row.unique_part_ids if row.format > 1 else pieces[0].read_options["unique_part_ids"],
        zpat_positions=row.zpat_positions,
        links=tuple(Link(name, waits, tuple(starmap(Seen, seen))) for name, waits, seen in row.links or ()),
        holds_since=row.holds_since,
        summary=WaferSummary.model_validate(row.summary),
        setup=Setup(**row.setup),
        runtime=row.runtime,
        created_at=row.created_at,
        encoded_table=table,
        encoded_verdicts=None if table_of == row.number else row.results,
    )


def load_dispositions(connection: Connection, wafer_id: int, up_to_revision: int) -> list[Disposition]:
    rows = find_rows(connection, tables.dispositions, wafer_id=wafer_id)
    return [Disposition.of(row) for row in rows if row.revision <= up_to_revision]


def load_bases(connection: Connection, product: str, keys: Sequence[WaferKey]) -> list[list[Basis]]:
    """For each key, the stored wafers that match it, oldest first, and last the basis for a new one."""
    lots, wafers, wanted = tables.lots, tables.wafers, {key.match for key in keys}
    query = lots.select().where(lots.c.product == product, lots.c.lot_match.in_({key.lot_key for key in wanted}))
    lot_rows = connection.execute(query.order_by(lots.c.namesake.desc())).all()
    positions = {lot.id: lot.zpat_positions for lot in lot_rows}
    for_new = {lot.lot_match: lot.zpat_positions for lot in lot_rows}
    stored: dict[WaferKey, list[Basis]] = {key: [] for key in wanted}
    query = sa.select(*wafers.c["id", "lot_id", "lot_key", "wf_key", "population", "status"]).order_by(wafers.c.id)
    for row in connection.execute(query.where(wafers.c.lot_id.in_(positions))).all():
        if (key := WaferKey(row.lot_key, row.wf_key, row.population)).match in wanted:
            previous = load_revision(connection, row.id)
            stored[key.match].append(Basis(key, previous, positions[row.lot_id], row.status == "released"))
    return [[*stored[key.match], Basis(key, None, for_new.get(key.match.lot_key))] for key in keys]


def _pieces(connection: Connection, revision: Row) -> tuple[Piece, ...]:
    pieces, submissions, files = tables.pieces, tables.submissions, tables.submission_files
    rows = connection.execute(
        sa.select(pieces, submissions.c.read_options, *files.c["name", "sha256", "size_bytes"])
        .select_from(pieces.join(submissions).join(files))
        .where(pieces.c.wafer_id == revision.wafer_id, pieces.c.number <= revision.piece_count)
        .where(pieces.c.number.not_in(revision.withdrawn_pieces or []))
        .order_by(pieces.c.number, files.c.position)
    ).all()
    found = []
    for number, group in groupby(rows, lambda row: row.number):
        row, *_ = of_piece = list(group)
        sources = (
            [SourceId(*source) for source in row.sources] if row.sources else [_first_format_source(connection, row)]
        )
        stored = tuple(StoredFile(file.name, file.sha256, file.size_bytes) for file in of_piece)
        found.append(Piece(number, row.submission_id, tuple(sources), row.read_options, stored))
    return tuple(found)


def _first_format_source(connection: Connection, piece: Row) -> SourceId:
    """A wafer had all the rows that were spelled as it is or, if it lacked ids, one file's."""
    pieces, wafers = tables.pieces, tables.wafers
    wafer = connection.execute(wafers.select().where(wafers.c.id == piece.wafer_id)).one()
    earlier = (
        sa.select(sa.func.count())
        .select_from(pieces.join(wafers))
        .where(pieces.c.submission_id == piece.submission_id, pieces.c.position < piece.position)
        .where(wafers.c.lot_key == wafer.lot_key, wafers.c.wf_key == wafer.wf_key)
    )
    return SourceId(wafer.lot_key, wafer.wf_key, None, connection.scalar(earlier) if wafer.population else None)
