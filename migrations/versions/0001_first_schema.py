"""The first schema."""

import secrets

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None

TIME = sa.DateTime(timezone=True)
JSON = sa.JSON().with_variant(JSONB(), "postgresql")

# Retention may delete their rows; nothing may rewrite one.
APPEND_ONLY = (
    "activations",
    "audit_log",
    "dispositions",
    "failures",
    "issued_maps",
    "models",
    "pieces",
    "recipes",
    "revisions",
    "submission_files",
    "submissions",
)

VIEWS = {
    "current_wafers": """
        SELECT w.id AS wafer_id, w.product, w.lot_key, w.wf_key, w.revision, w.status, w.received_at, w.scored_at,
               m.version AS model_version, c.version AS recipe_version, r.threshold, r.target_yield,
               r.dies, r.passed, r.screened, r.failed, r.unscored, w.shipped, r.summary, r.setup
        FROM wafers w
        JOIN revisions r ON r.wafer_id = w.id AND r.number = w.revision
        JOIN models m ON m.id = r.model_id
        JOIN recipes c ON c.id = r.recipe_id""",
    "current_dies": """
        SELECT d.wafer_id, d.die_row, d.product, w.lot_key, w.wf_key, w.revision, w.model_version, d.scored_at,
               d.die_x, d.die_y, d.part_id, d.site, d.hard_bin, d.soft_bin,
               d.decision, d.score, d.p_value, d.reason, d.top_tests, d.rules, d.ships
        FROM dies d JOIN current_wafers w ON w.wafer_id = d.wafer_id""",
    "screened_tests": """
        SELECT t.wafer_id, t.die_row, t.product, w.lot_key, w.wf_key, t.scored_at, t.test, t.rank
        FROM die_tests t JOIN wafers w ON w.id = t.wafer_id""",
    "disposition_log": """
        SELECT w.product, w.lot_key, w.wf_key, p.wafer_id, p.die_row, p.revision, p.action, p.comment,
               p.created_by, p.created_at
        FROM dispositions p JOIN wafers w ON w.id = p.wafer_id""",
    "failure_log": """
        SELECT d.product, d.lot_key, d.wf_key, f.wafer_id, f.die_row, d.die_x, d.die_y, d.part_id, d.decision,
               f.source, f.comment, f.created_by, f.created_at
        FROM failures f JOIN current_dies d ON d.wafer_id = f.wafer_id AND d.die_row = f.die_row""",
}


def upgrade() -> None:
    _create_tables()
    _forbid_updates()
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
    op.execute(sa.text("INSERT INTO installation VALUES (1, 0, :secret)").bindparams(secret=secrets.token_urlsafe(32)))


def _forbid_updates() -> None:
    action = "BEGIN SELECT RAISE(ABORT, 'this table is append-only'); END"
    if op.get_bind().dialect.name == "postgresql":
        action = "EXECUTE FUNCTION forbid_update()"
        op.execute(
            "CREATE FUNCTION forbid_update() RETURNS trigger LANGUAGE plpgsql "
            "AS $$ BEGIN RAISE EXCEPTION 'this table is append-only'; END $$"
        )
    for table in APPEND_ONLY:
        op.execute(f"CREATE TRIGGER {table}_append_only BEFORE UPDATE ON {table} FOR EACH ROW {action}")


def _create_tables() -> None:
    op.create_table(
        "audit_log",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("product", sa.Text()),
        sa.Column("detail", JSON, nullable=False),
        sa.Column("request_id", sa.Text()),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("audit_log_by_product", "audit_log", ["product", "id"])
    op.create_table(
        "die_tests",
        sa.Column("wafer_id", sa.Integer(), nullable=False),
        sa.Column("die_row", sa.Integer(), nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("scored_at", TIME, nullable=False),
        sa.Column("product", sa.Text(), nullable=False),
        sa.Column("test", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("wafer_id", "die_row", "rank"),
        sqlite_with_rowid=False,
    )
    op.create_index("die_tests_by_product", "die_tests", ["product", "test", "scored_at", "wafer_id", "die_row"])
    op.create_index("die_tests_by_test", "die_tests", ["test", "scored_at", "wafer_id", "die_row"])
    op.create_table(
        "dies",
        sa.Column("wafer_id", sa.Integer(), nullable=False),
        sa.Column("die_row", sa.Integer(), nullable=False),
        sa.Column("scored_at", TIME, nullable=False),
        sa.Column("score", sa.Double()),
        sa.Column("p_value", sa.Double()),
        sa.Column("die_x", sa.Integer()),
        sa.Column("die_y", sa.Integer()),
        sa.Column("site", sa.Integer()),
        sa.Column("hard_bin", sa.Integer()),
        sa.Column("soft_bin", sa.Integer()),
        sa.Column("ships", sa.Boolean(), nullable=False),
        sa.Column("product", sa.Text(), nullable=False),
        sa.Column("decision", sa.Text(), nullable=False),
        sa.Column("part_id", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.Column("top_tests", JSON),
        sa.Column("rules", JSON),
        sa.PrimaryKeyConstraint("wafer_id", "die_row"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "dies_by_decision",
        "dies",
        ["decision", "scored_at", "wafer_id", "die_row"],
        postgresql_where=sa.text("decision <> 'pass'"),
        sqlite_where=sa.text("decision <> 'pass'"),
    )
    op.create_index(
        "dies_by_part",
        "dies",
        ["part_id", "scored_at", "wafer_id", "die_row"],
        postgresql_where=sa.text("part_id IS NOT NULL"),
        sqlite_where=sa.text("part_id IS NOT NULL"),
    )
    op.create_index(
        "dies_by_position",
        "dies",
        ["die_x", "die_y", "decision", "scored_at", "wafer_id", "die_row"],
        postgresql_where=sa.text("decision <> 'pass'"),
        sqlite_where=sa.text("decision <> 'pass'"),
    )
    op.create_index(
        "dies_by_product",
        "dies",
        ["product", "decision", "scored_at", "wafer_id", "die_row"],
        postgresql_where=sa.text("decision <> 'pass'"),
        sqlite_where=sa.text("decision <> 'pass'"),
    )
    op.create_table(
        "installation",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("last_sequence", sa.BigInteger(), nullable=False),
        sa.Column("session_secret", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "keys",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("products", JSON),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("revoked_at", TIME),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        sa.UniqueConstraint("sha256"),
    )
    op.create_table(
        "products",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("model_version", sa.Text()),
        sa.Column("recipe_version", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "lots",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("product", sa.Text(), nullable=False),
        sa.Column("lot_key", sa.Text(), nullable=False),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.Column("updated_at", TIME, nullable=False),
        sa.Column("zpat_positions", JSON),
        sa.Column("closed_at", TIME),
        sa.Column("closed_by", sa.Text()),
        sa.ForeignKeyConstraint(["product"], ["products.name"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("product", "lot_key"),
    )
    op.create_index("lots_by_urgency", "lots", ["held", "updated_at", "id"])
    op.create_table(
        "models",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("product", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("preset", sa.Text(), nullable=False),
        sa.Column("target_yield", sa.Double(), nullable=False),
        sa.Column("tests", sa.Integer(), nullable=False),
        sa.Column("training_dies", sa.Integer(), nullable=False),
        sa.Column("setup", JSON, nullable=False),
        sa.Column("trained_at", TIME, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["product"], ["products.name"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("product", "version"),
    )
    op.create_table(
        "recipes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("product", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("recipe", JSON, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["product"], ["products.name"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("product", "version"),
    )
    op.create_table(
        "submissions",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("product", sa.Text(), nullable=False),
        sa.Column("read_options", JSON, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["product"], ["products.name"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "activations",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("rollback", sa.Boolean(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "submission_files",
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("size_bytes", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["submission_id"], ["submissions.id"]),
        sa.PrimaryKeyConstraint("submission_id", "position"),
    )
    op.create_table(
        "wafers",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("lot_id", sa.Integer(), nullable=False),
        sa.Column("product", sa.Text(), nullable=False),
        sa.Column("lot_key", sa.Text(), nullable=False),
        sa.Column("wf_key", sa.Text(), nullable=False),
        sa.Column("population", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("shipped", sa.Integer(), nullable=False),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("received_at", TIME, nullable=False),
        sa.Column("scored_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["lot_id"], ["lots.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("lot_id", "wf_key", "population"),
        sqlite_autoincrement=True,
    )
    op.create_index("wafers_by_lot_key", "wafers", ["lot_key", "scored_at", "id"])
    op.create_index("wafers_by_product", "wafers", ["product", "scored_at", "id"])
    op.create_index("wafers_by_sequence", "wafers", ["sequence"])
    op.create_index("wafers_by_time", "wafers", ["scored_at", "id"])
    op.create_index("wafers_by_wf_key", "wafers", ["wf_key", "scored_at", "id"])
    op.create_table(
        "dispositions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("wafer_id", sa.Integer(), nullable=False),
        sa.Column("die_row", sa.Integer()),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("comment", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["wafer_id"], ["wafers.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("dispositions_by_wafer", "dispositions", ["wafer_id", "id"])
    op.create_table(
        "failures",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("wafer_id", sa.Integer(), nullable=False),
        sa.Column("die_row", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("comment", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["wafer_id"], ["wafers.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("wafer_id", "die_row", "source"),
    )
    op.create_table(
        "issued_maps",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("wafer_id", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("format", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.Column("good", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["wafer_id"], ["wafers.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("wafer_id", "sequence", "format"),
    )
    op.create_table(
        "pieces",
        sa.Column("wafer_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("submission_id", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["submission_id"], ["submissions.id"]),
        sa.ForeignKeyConstraint(["wafer_id"], ["wafers.id"]),
        sa.PrimaryKeyConstraint("wafer_id", "number"),
    )
    op.create_index("pieces_by_submission", "pieces", ["submission_id", "position"])
    op.create_table(
        "revisions",
        sa.Column("wafer_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("runtime", sa.Text(), nullable=False),
        sa.Column("software_version", sa.Text(), nullable=False),
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("recipe_id", sa.Integer(), nullable=False),
        sa.Column("piece_count", sa.Integer(), nullable=False),
        sa.Column("holds_since", sa.Integer(), nullable=False),
        sa.Column("dies", sa.Integer(), nullable=False),
        sa.Column("passed", sa.Integer(), nullable=False),
        sa.Column("screened", sa.Integer(), nullable=False),
        sa.Column("failed", sa.Integer(), nullable=False),
        sa.Column("unscored", sa.Integer(), nullable=False),
        sa.Column("threshold", sa.Double(), nullable=False),
        sa.Column("target_yield", sa.Double(), nullable=False),
        sa.Column("located", sa.Boolean(), nullable=False),
        sa.Column("summary", JSON, nullable=False),
        sa.Column("setup", JSON, nullable=False),
        sa.Column("zpat_positions", JSON),
        sa.Column("results", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"]),
        sa.ForeignKeyConstraint(["recipe_id"], ["recipes.id"]),
        sa.ForeignKeyConstraint(["wafer_id"], ["wafers.id"]),
        sa.PrimaryKeyConstraint("wafer_id", "number"),
    )
