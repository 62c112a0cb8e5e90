"""Names that match however they are spelled, withdrawals, and result tables apart from the verdicts."""

import re
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0002"
down_revision = "0001"

TIME = sa.DateTime(timezone=True)
JSON = sa.JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")
APPEND_ONLY = ("result_tables", "withdrawals", "withdrawn_failures")


def upgrade() -> None:
    _add_columns()
    _create_tables()
    stored = sa.MetaData()
    stored.reflect(op.get_bind(), only=["dies", "installation", "lots", "revisions", "wafers"])
    _match_lots(stored.tables["lots"])
    for namesakes in _match_wafers(stored.tables["wafers"]):
        for wafer in namesakes:
            _hold(stored, wafer, [other for other in namesakes if other is not wafer])
    op.create_index("lots_by_name", "lots", ["lot_match", "product", "namesake"], unique=True)
    op.create_index("submission_files_by_sha256", "submission_files", ["sha256"])
    for index, column in (("wafers_by_lot_key", "lot_match"), ("wafers_by_wf_key", "wf_match")):
        op.drop_index(index)
        op.create_index(index, "wafers", [column, "scored_at", "id"])


def _add_columns() -> None:
    for table, name in (("lots", "lot_match"), ("wafers", "lot_match"), ("wafers", "wf_match")):
        op.add_column(table, sa.Column(name, sa.Text(), nullable=False, server_default=""))
    op.add_column("lots", sa.Column("namesake", sa.Integer(), nullable=False, server_default="0"))
    for table in ("recipes", "revisions"):
        op.add_column(table, sa.Column("format", sa.Integer(), nullable=False, server_default="1"))
    op.add_column("pieces", sa.Column("sources", JSON))
    op.add_column("revisions", sa.Column("withdrawn_pieces", JSON))
    op.add_column("revisions", sa.Column("unique_part_ids", sa.Boolean()))
    op.add_column("dispositions", sa.Column("sequence", sa.BigInteger()))


def _create_tables() -> None:
    op.create_table(
        "result_tables",
        sa.Column("wafer_id", sa.Integer(), sa.ForeignKey("wafers.id"), primary_key=True),
        sa.Column("revision", sa.Integer(), primary_key=True),
        sa.Column("results", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "withdrawals",
        sa.Column("submission_id", sa.Text(), sa.ForeignKey("submissions.id"), primary_key=True),
        *_signed_comment(),
    )
    op.create_table(
        "withdrawn_failures",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("wafer_id", sa.Integer(), sa.ForeignKey("wafers.id"), nullable=False),
        sa.Column("die_row", sa.Integer(), nullable=False),
        sa.Column("failure", JSON, nullable=False),
        *_signed_comment(),
    )
    op.create_index("withdrawn_failures_by_wafer", "withdrawn_failures", ["wafer_id"])
    action = "BEGIN SELECT RAISE(ABORT, 'this table is append-only'); END"
    if op.get_bind().dialect.name == "postgresql":
        action = "EXECUTE FUNCTION forbid_update()"
    for table in APPEND_ONLY:
        op.execute(f"CREATE TRIGGER {table}_append_only BEFORE UPDATE ON {table} FOR EACH ROW {action}")


def _signed_comment() -> list[sa.Column[Any]]:
    kinds: dict[str, Any] = {"comment": sa.Text(), "created_at": TIME, "created_by": sa.Text()}
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _name_key(name: str) -> str:
    """A copy, so that this migration does the same whatever becomes of the original."""
    return re.sub(r"(?<![0-9])0+(?=[0-9])", "", name.casefold())


def _update_by_id(table: sa.Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        op.get_bind().execute(table.update().where(table.c.id == sa.bindparam("row_id")), rows)


def _match_lots(lots: sa.Table) -> None:
    oldest: dict[tuple[str, str], int] = {}
    rows = []
    for lot in op.get_bind().execute(sa.select(*lots.c["id", "product", "lot_key"]).order_by(lots.c.id)):
        match = _name_key(lot.lot_key)
        is_oldest = oldest.setdefault((lot.product, match), lot.id) == lot.id
        rows.append({"row_id": lot.id, "lot_match": match, "namesake": 0 if is_oldest else lot.id})
    _update_by_id(lots, rows)


def _match_wafers(wafers: sa.Table) -> list[list[Any]]:
    """Returns the groups of wafers that now have one name."""
    by_name, rows = defaultdict(list), []
    for wafer in op.get_bind().execute(wafers.select().order_by(wafers.c.id)):
        names = {"lot_match": _name_key(wafer.lot_key), "wf_match": _name_key(wafer.wf_key)}
        rows.append({"row_id": wafer.id, **names})
        if not wafer.population:
            by_name[wafer.product, *names.values()].append(wafer)
    _update_by_id(wafers, rows)
    return [group for group in by_name.values() if len(group) > 1]


def _hold(stored: sa.MetaData, wafer: Any, others: list[Any]) -> None:
    """As a new revision with the same results, so that the earlier ones stand and the change feed tells the floor."""
    dies, lots, revisions, wafers = (stored.tables[name] for name in ("dies", "lots", "revisions", "wafers"))
    connection, at, number = op.get_bind(), datetime.now(UTC), wafer.revision + 1
    names = " and ".join(f"wafer {other.wf_key!r} of lot {other.lot_key!r}" for other in others)
    message = (
        f"This wafer was stored apart from {names}, whose name differs only in case or leading zeros. If they are one "
        "wafer, withdraw the submissions of one and send its files again. Then release what is sound."
    )
    last = connection.execute(revisions.select().filter_by(wafer_id=wafer.id, number=wafer.revision)).one()
    holds = [*last.summary["holds"], {"cause": "same_name", "message": message}]
    row = {name: value for name, value in last._asdict().items() if value is not None}
    row |= {"number": number, "holds_since": number, "cause": "upgrade", "created_at": at, "created_by": "upgrade"}
    connection.execute(revisions.insert(), row | {"summary": last.summary | {"status": "hold", "holds": holds}})

    counter = stored.tables["installation"].c.last_sequence
    sequence = connection.scalar(counter.table.update().values({counter: counter + 1}).returning(counter))
    status = "scrapped" if wafer.status == "scrapped" else "hold"
    _update_by_id(
        wafers, [{"row_id": wafer.id, "revision": number, "status": status, "shipped": 0, "sequence": sequence}]
    )
    connection.execute(dies.update().where(dies.c.wafer_id == wafer.id).values(ships=False))
    if status == "hold":
        _update_by_id(lots, [{"row_id": wafer.lot_id, "held": True, "updated_at": at}])
