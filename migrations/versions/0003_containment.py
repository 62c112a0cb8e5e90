"""Holds of whole lots, each wafer's standing, further comments on failures, and part ids that match in any case."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0003"
down_revision = "0002"

JSON = sa.JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")


def upgrade() -> None:
    op.add_column("lots", sa.Column("hold", JSON))
    op.add_column("wafers", sa.Column("standing", JSON))
    op.drop_index("dies_by_part")
    op.execute(
        "CREATE INDEX dies_by_part ON dies (lower(part_id), scored_at, wafer_id, die_row) WHERE part_id IS NOT NULL"
    )
    op.create_table(
        "failure_notes",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("failure_id", sa.Integer(), sa.ForeignKey("failures.id"), nullable=False),
        sa.Column("comment", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
    )
    op.create_index("failure_notes_by_failure", "failure_notes", ["failure_id"])
    action = "BEGIN SELECT RAISE(ABORT, 'this table is append-only'); END"
    if op.get_bind().dialect.name == "postgresql":
        action = "EXECUTE FUNCTION forbid_update()"
    op.execute(f"CREATE TRIGGER failure_notes_append_only BEFORE UPDATE ON failure_notes FOR EACH ROW {action}")
