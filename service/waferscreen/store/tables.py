"""The schema. The migration makes the tables of history append-only, and defines the views."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB


class UtcTime(sa.TypeDecorator[datetime]):
    """SQLite keeps no time zone, so every time goes in and comes out as UTC. One without a zone is taken as UTC."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))

    process_result_value = process_bind_param


def now() -> datetime:
    return datetime.now(UTC)


def _id() -> sa.Column[int]:
    return sa.Column("id", sa.Integer, primary_key=True)


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _link(name: str, target: str, nullable: bool = False) -> sa.Column[Any]:
    return sa.Column(name, sa.ForeignKey(target), nullable=nullable)


def _signature() -> list[sa.Column[Any]]:
    return [sa.Column("created_at", UtcTime, nullable=False, default=now), *_required(sa.Text, "created_by")]


def _format() -> sa.Column[int]:
    """The migration under which the row was written."""
    return sa.Column("format", sa.Integer, nullable=False, default=FORMAT, server_default="1")


def _names(*names: str) -> list[sa.Column[str]]:
    """The `name_key` of a name, by which it is looked up."""
    return [sa.Column(name, sa.Text, nullable=False, server_default="") for name in names]


def _flagged_index(name: str, *columns: str) -> sa.Index:
    """Passing dies stay out of these, so storing a lot writes a tenth of the entries."""
    return sa.Index(name, *columns, *DIE_ORDER, postgresql_where=FLAGGED, sqlite_where=FLAGGED)


FORMAT = 2
Json = sa.JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")
FLAGGED = sa.text("decision <> 'pass'")
NAMED = sa.text("part_id IS NOT NULL")
DIE_ORDER = ("scored_at", "wafer_id", "die_row")
COUNTS = ("dies", "passed", "screened", "failed", "unscored")

metadata = sa.MetaData()

installation = sa.Table(
    "installation",
    metadata,
    _id(),
    *_required(sa.BigInteger, "last_sequence"),
    *_required(sa.Text, "session_secret"),
)

keys = sa.Table(
    "keys",
    metadata,
    _id(),
    *_required(sa.Text, "name", "role", "sha256"),
    sa.Column("products", Json),
    *_signature(),
    sa.Column("revoked_at", UtcTime),
    sa.UniqueConstraint("name"),
    sa.UniqueConstraint("sha256"),
)

audit_log = sa.Table(
    "audit_log",
    metadata,
    _id(),
    *_required(sa.Text, "action"),
    sa.Column("product", sa.Text),
    *_required(Json, "detail"),
    sa.Column("request_id", sa.Text),
    *_signature(),
    sa.Index("audit_log_by_product", "product", "id"),
)

products = sa.Table(
    "products",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("model_version", sa.Text),
    *_required(sa.Integer, "recipe_version"),
)

models = sa.Table(
    "models",
    metadata,
    _id(),
    _link("product", "products.name"),
    *_required(sa.Text, "version", "sha256", "preset"),
    *_required(sa.Double, "target_yield"),
    *_required(sa.Integer, "tests", "training_dies"),
    *_required(Json, "setup"),
    *_required(UtcTime, "trained_at"),
    *_signature(),
    sa.Column("earlier_products", Json),
    sa.UniqueConstraint("product", "version"),
)

activations = sa.Table(
    "activations",
    metadata,
    _id(),
    _link("model_id", "models.id"),
    *_required(sa.Boolean, "rollback"),
    *_signature(),
)

recipes = sa.Table(
    "recipes",
    metadata,
    _id(),
    _link("product", "products.name"),
    *_required(sa.Integer, "version"),
    *_required(Json, "recipe"),
    _format(),
    *_signature(),
    sa.UniqueConstraint("product", "version"),
)

submissions = sa.Table(
    "submissions",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _link("product", "products.name"),
    *_required(Json, "read_options"),
    *_signature(),
)

submission_files = sa.Table(
    "submission_files",
    metadata,
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    *_required(sa.Text, "name", "sha256"),
    *_required(sa.BigInteger, "size_bytes"),
    sa.Index("submission_files_by_sha256", "sha256"),
)

withdrawals = sa.Table(
    "withdrawals",
    metadata,
    sa.Column("submission_id", sa.ForeignKey("submissions.id"), primary_key=True),
    *_required(sa.Text, "comment"),
    *_signature(),
)

lots = sa.Table(
    "lots",
    metadata,
    _id(),
    _link("product", "products.name"),
    *_required(sa.Text, "lot_key"),
    sa.Column("held", sa.Boolean, nullable=False, default=False),
    sa.Column("updated_at", UtcTime, nullable=False, default=now),
    sa.Column("zpat_positions", Json),
    sa.Column("closed_at", UtcTime),
    sa.Column("closed_by", sa.Text),
    *_names("lot_match"),
    # The first format could keep several lots whose names match. All but the oldest have their id here.
    sa.Column("namesake", sa.Integer, nullable=False, server_default="0"),
    # An engineer's hold or scrap of the whole lot, which also holds the wafers that come later.
    sa.Column("hold", Json),
    sa.UniqueConstraint("product", "lot_key"),
    sa.Index("lots_by_name", "lot_match", "product", "namesake", unique=True),
    sa.Index("lots_by_urgency", "held", "updated_at", "id"),
)

wafers = sa.Table(
    "wafers",
    metadata,
    _id(),
    _link("lot_id", "lots.id"),
    # `population` tells apart wafers of one name: see `WaferKey`.
    *_required(sa.Text, "product", "lot_key", "wf_key", "population", "status"),
    *_required(sa.Integer, "revision", "shipped"),
    *_required(sa.BigInteger, "sequence"),
    *_required(UtcTime, "received_at", "scored_at"),
    *_names("lot_match", "wf_match"),
    sa.Column("standing", Json),
    sa.UniqueConstraint("lot_id", "wf_key", "population"),
    sa.Index("wafers_by_time", "scored_at", "id"),
    sa.Index("wafers_by_product", "product", "scored_at", "id"),
    sa.Index("wafers_by_lot_key", "lot_match", "scored_at", "id"),
    sa.Index("wafers_by_wf_key", "wf_match", "scored_at", "id"),
    sa.Index("wafers_by_sequence", "sequence"),
    sqlite_autoincrement=True,
)

# A piece is what one submission has of one wafer. `sources` names that in its files; `position` orders the reply.
pieces = sa.Table(
    "pieces",
    metadata,
    sa.Column("wafer_id", sa.ForeignKey("wafers.id"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    _link("submission_id", "submissions.id"),
    *_required(sa.Integer, "position"),
    sa.Column("sources", Json),
    sa.Index("pieces_by_submission", "submission_id", "position"),
)

revisions = sa.Table(
    "revisions",
    metadata,
    sa.Column("wafer_id", sa.ForeignKey("wafers.id"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    *_required(sa.Text, "cause", "runtime", "software_version"),
    _link("model_id", "models.id"),
    _link("recipe_id", "recipes.id"),
    *_required(sa.Integer, "piece_count", "holds_since", *COUNTS),
    *_required(sa.Double, "threshold", "target_yield"),
    *_required(sa.Boolean, "located"),
    *_required(Json, "summary", "setup"),
    sa.Column("zpat_positions", Json),
    # Each die's verdict. In the first format, the whole result table.
    *_required(sa.LargeBinary, "results"),
    *_signature(),
    _format(),
    sa.Column("withdrawn_pieces", Json),
    sa.Column("unique_part_ids", sa.Boolean),
    sa.Column("links", Json),
)

result_tables = sa.Table(
    "result_tables",
    metadata,
    sa.Column("wafer_id", sa.ForeignKey("wafers.id"), primary_key=True),
    sa.Column("revision", sa.Integer, primary_key=True),
    *_required(sa.LargeBinary, "results"),
)

# No foreign keys on the two per-die tables: Postgres checks them row by row, which takes longer than the COPY.
dies = sa.Table(
    "dies",
    metadata,
    sa.Column("wafer_id", sa.Integer, primary_key=True),
    sa.Column("die_row", sa.Integer, primary_key=True),
    *_required(UtcTime, "scored_at"),
    *(sa.Column(name, sa.Double) for name in ("score", "p_value")),
    *(sa.Column(name, sa.Integer) for name in ("die_x", "die_y", "site", "hard_bin", "soft_bin")),
    *_required(sa.Boolean, "ships"),
    *_required(sa.Text, "product", "decision"),
    *(sa.Column(name, sa.Text) for name in ("part_id", "reason")),
    *(sa.Column(name, Json) for name in ("top_tests", "rules")),
    _flagged_index("dies_by_decision", "decision"),
    _flagged_index("dies_by_product", "product", "decision"),
    _flagged_index("dies_by_position", "die_x", "die_y", "decision"),
    sa.Index(
        "dies_by_part", sa.func.lower(sa.column("part_id")), *DIE_ORDER, postgresql_where=NAMED, sqlite_where=NAMED
    ),
    sqlite_with_rowid=False,
)

die_tests = sa.Table(
    "die_tests",
    metadata,
    sa.Column("wafer_id", sa.Integer, primary_key=True),
    sa.Column("die_row", sa.Integer, primary_key=True),
    sa.Column("rank", sa.Integer, primary_key=True),
    *_required(UtcTime, "scored_at"),
    *_required(sa.Text, "product", "test"),
    sa.Index("die_tests_by_test", "test", *DIE_ORDER),
    sa.Index("die_tests_by_product", "product", "test", *DIE_ORDER),
    sqlite_with_rowid=False,
)

dispositions = sa.Table(
    "dispositions",
    metadata,
    _id(),
    _link("wafer_id", "wafers.id"),
    sa.Column("die_row", sa.Integer),
    *_required(sa.Integer, "revision"),
    *_required(sa.Text, "action", "comment"),
    *_signature(),
    sa.Column("sequence", sa.BigInteger),
    sa.Index("dispositions_by_wafer", "wafer_id", "id"),
)

failures = sa.Table(
    "failures",
    metadata,
    _id(),
    _link("wafer_id", "wafers.id"),
    *_required(sa.Integer, "die_row", "revision"),
    *_required(sa.Text, "source", "comment"),
    *_signature(),
    sa.UniqueConstraint("wafer_id", "die_row", "source"),
)

# What is said about a failure after it was first recorded.
failure_notes = sa.Table(
    "failure_notes",
    metadata,
    _id(),
    _link("failure_id", "failures.id"),
    *_required(sa.Text, "comment"),
    *_signature(),
    sa.Index("failure_notes_by_failure", "failure_id"),
)

withdrawn_failures = sa.Table(
    "withdrawn_failures",
    metadata,
    _id(),
    _link("wafer_id", "wafers.id"),
    *_required(sa.Integer, "die_row"),
    *_required(Json, "failure"),
    *_required(sa.Text, "comment"),
    *_signature(),
    sa.Index("withdrawn_failures_by_wafer", "wafer_id"),
)

issued_maps = sa.Table(
    "issued_maps",
    metadata,
    _id(),
    _link("wafer_id", "wafers.id"),
    *_required(sa.Integer, "revision"),
    *_required(sa.BigInteger, "sequence"),
    *_required(sa.Text, "format", "sha256"),
    # `content` is the file, deflated; `good` has a bit for each die row.
    *_required(sa.LargeBinary, "content", "good"),
    *_signature(),
    sa.UniqueConstraint("wafer_id", "sequence", "format"),
)

current_revisions = wafers.join(
    revisions, (revisions.c.wafer_id == wafers.c.id) & (revisions.c.number == wafers.c.revision)
)
