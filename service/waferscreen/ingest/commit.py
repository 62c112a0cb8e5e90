"""Appends revisions to wafers, all or none.

Scoring takes seconds, so it is done before any lock is taken. A wafer that someone else revised meanwhile is scored
again under the lock, which is why no piece is ever lost and nobody has to try a third time.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version

import sqlalchemy as sa

from waferscreen.access.callers import Caller
from waferscreen.ingest.draft import Basis, Draft, Task, draft_revision
from waferscreen.results.publishing import count_turned_bad, lock_lots, publish
from waferscreen.results.wafers import load_dispositions
from waferscreen.runtime.service import Service
from waferscreen.screening.shipping import what_ships
from waferscreen.store.current import replace_dies
from waferscreen.store.database import insert_new
from waferscreen.store.history import encode_results, load_revision
from waferscreen.store.tables import COUNTS, lots, now, pieces, revisions, wafers
from waferscreen_model.parallel import in_parallel


def draft_all(service: Service, product: str, tasks: Sequence[Task]) -> list[Draft]:
    with service.database.reading() as connection:
        bases = _bases(connection, product, tasks)
    return list(in_parallel(lambda pair: draft_revision(service, *pair), zip(tasks, bases, strict=True)))


def commit(
    service: Service, caller: Caller, product: str, drafts: Sequence[Draft], begin: Callable[[sa.Connection], bool]
) -> bool:
    """`begin` writes what belongs in the same transaction, and calls the rest off by returning False."""
    with service.metrics.stage("store"), service.database.writing() as connection:
        if not begin(connection):
            return False
        lot_ids = _lock(connection, product, sorted({draft.task.lot_key for draft in drafts}))
        bases = _bases(connection, product, [draft.task for draft in drafts])
        fresh = in_parallel(lambda pair: _up_to_date(service, *pair), zip(drafts, bases, strict=True))
        news = [draft for draft in fresh if draft.is_news]
        writer = _Writer(connection, caller.name, product, service.bundles.runtime, version("waferscreen"))
        written = dict(writer.write(draft, lot_ids[draft.task.lot_key]) for draft in news)
        publish(connection, written)
    for draft in news:
        service.metrics.observe(product, draft.summary)
    service.metrics.turned_bad(product, sum(written.values()))
    return True


def _lock(connection: sa.Connection, product: str, lot_keys: Sequence[str]) -> dict[str, int]:
    for lot_key in lot_keys:
        insert_new(connection, lots, product=product, lot_key=lot_key)
    return {
        lot.lot_key: lot.id for lot in lock_lots(connection, lots.c.product == product, lots.c.lot_key.in_(lot_keys))
    }


def _bases(connection: sa.Connection, product: str, tasks: Sequence[Task]) -> list[Basis]:
    rows = connection.execute(
        sa.select(*lots.c["lot_key", "zpat_positions"], *wafers.c["id", "wf_key", "population"])
        .select_from(lots.outerjoin(wafers, wafers.c.lot_id == lots.c.id))
        .where(lots.c.product == product, lots.c.lot_key.in_({task.lot_key for task in tasks}))
    ).all()
    positions = {row.lot_key: row.zpat_positions for row in rows}
    ids = {(row.lot_key, row.wf_key, row.population): row.id for row in rows}
    stored = [ids.get((task.lot_key, task.wf_key, task.population)) for task in tasks]
    return [
        Basis(load_revision(connection, wafer_id) if wafer_id else None, positions.get(task.lot_key))
        for task, wafer_id in zip(tasks, stored, strict=True)
    ]


def _up_to_date(service: Service, draft: Draft, basis: Basis) -> Draft:
    stands = (basis.next_number, basis.zpat_positions) == (draft.basis.next_number, draft.basis.zpat_positions)
    return draft if stands else draft_revision(service, draft.task, basis)


@dataclass(frozen=True)
class _Writer:
    connection: sa.Connection
    author: str
    product: str
    runtime: str
    software_version: str

    def write(self, draft: Draft, lot_id: int) -> tuple[int, int]:
        """The wafer's id, and how many dies on its issued map have turned bad."""
        previous, number, at = draft.basis.previous, draft.basis.next_number, now()
        made = load_dispositions(self.connection, previous.wafer_id, number) if previous else []
        shipping = what_ships(draft.results, bool(draft.summary.holds), draft.holds_since, made)
        standing = {
            "revision": number,
            "status": shipping.status,
            "shipped": int(shipping.ships.sum()),
            "scored_at": at,
        }
        if previous:
            wafer_id = previous.wafer_id
            self.connection.execute(wafers.update().where(wafers.c.id == wafer_id), standing)
            before = what_ships(previous.results, bool(previous.summary.holds), previous.holds_since, made)
            turned_bad = count_turned_bad(self.connection, wafer_id, before.ships, shipping.ships)
        else:
            names = {name: getattr(draft.task, name) for name in ("lot_key", "wf_key", "population")}
            new = names | standing | {"lot_id": lot_id, "product": self.product, "received_at": at, "sequence": 0}
            wafer_id, turned_bad = self.connection.execute(wafers.insert().returning(wafers.c.id), new).scalar_one(), 0
        self._append(wafer_id, draft)
        results = draft.results.drop_columns("ships").append_column("ships", [shipping.ships])
        replace_dies(self.connection, wafer_id, self.product, at, results)
        return wafer_id, turned_bad

    def _append(self, wafer_id: int, draft: Draft) -> None:
        piece_count = len(draft.basis.previous.pieces) if draft.basis.previous else 0
        if arrival := draft.task.arrival:
            piece_count += 1
            origin = {"submission_id": arrival.submission_id, "position": arrival.position}
            self.connection.execute(pieces.insert(), {"wafer_id": wafer_id, "number": piece_count, **origin})
        summary = draft.summary.model_dump(mode="json")
        revision = {
            "wafer_id": wafer_id,
            "number": draft.basis.next_number,
            "cause": draft.task.cause,
            "runtime": self.runtime,
            "software_version": self.software_version,
            "model_id": draft.method.model.id,
            "recipe_id": draft.method.recipe.id,
            "piece_count": piece_count,
            "holds_since": draft.holds_since,
            "located": draft.located,
            "summary": summary,
            "setup": asdict(draft.setup),
            "zpat_positions": draft.basis.zpat_positions,
            "results": encode_results(draft.results),
            "created_by": self.author,
        }
        self.connection.execute(
            revisions.insert(), revision | {name: summary[name] for name in (*COUNTS, "threshold", "target_yield")}
        )
