"""Appends revisions to wafers, all or none.

Scoring takes seconds, so it is done before any lock is taken. A wafer that someone else revised meanwhile is scored
again under the lock, so that neither change is lost.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version

from waferscreen.access.callers import Caller
from waferscreen.ingest.draft import Draft, draft_revision
from waferscreen.results.wafers import Cause, load_dispositions
from waferscreen.runtime.service import Service
from waferscreen.store.changes import count_turned_bad, lock_lots, publish
from waferscreen.store.current import replace_dies
from waferscreen.store.database import Connection
from waferscreen.store.history import Basis, Revision, WaferKey, encode_results, load_bases
from waferscreen.store.products import Method
from waferscreen.store.rows import insert_row, update_rows
from waferscreen.store.tables import COUNTS, now, pieces, revisions, wafers
from waferscreen_model.parallel import in_parallel
from waferscreen_model.wafer import Wafer

_VERDICT = ["decision", "reason", "rules", "ships", "wafer_status"]


@dataclass(frozen=True, eq=False)
class Arrival:
    submission_id: str
    position: int
    wafer: Wafer


@dataclass(frozen=True, eq=False)
class Task:
    """One wafer to revise."""

    key: WaferKey
    cause: Cause
    method: Method
    arrival: Arrival | None = None

    def method_for(self, previous: Revision | None) -> Method:
        """A stored wafer keeps its model and recipe until it is rescored."""
        return Method(previous.model, previous.recipe) if previous and self.cause != "rescore" else self.method


def draft_all(service: Service, product: str, tasks: Sequence[Task]) -> dict[Task, Draft]:
    with service.database.reading() as connection:
        bases = load_bases(connection, product, [task.key for task in tasks])
    return _draft_each(service, dict(zip(tasks, bases, strict=True)))


def commit(
    service: Service, caller: Caller, product: str, drafts: dict[Task, Draft], begin: Callable[[Connection], bool]
) -> bool:
    """`begin` writes what belongs in the same transaction, and cancels the commit by returning False."""
    runtime = service.bundles.runtime
    made_by = {"created_by": caller.name, "runtime": runtime, "software_version": version("waferscreen")}
    with service.metrics.stage("store"), service.database.writing() as connection:
        if not begin(connection):
            return False
        lot_ids = lock_lots(connection, product, {task.key.lot_key for task in drafts})
        bases = zip(drafts, load_bases(connection, product, [task.key for task in drafts]), strict=True)
        redrafted = _draft_each(service, {task: basis for task, basis in bases if _is_stale(drafts[task], basis)})
        changed = {task: draft for task, draft in (drafts | redrafted).items() if _is_change(task, draft)}
        written = dict(_write(connection, lot_ids[task.key.lot_key], task, changed[task], made_by) for task in changed)
        publish(connection, written)
    for draft in changed.values():
        service.metrics.observe(product, draft.summary)
    service.metrics.turned_bad(product, sum(written.values()))
    return True


def _draft_each(service: Service, bases: dict[Task, Basis]) -> dict[Task, Draft]:
    def draft(task: Task) -> Draft:
        method, arrived = task.method_for(bases[task].previous), task.arrival.wafer if task.arrival else None
        model, recipe = service.bundles.load(method.model), method.recipe.recipe
        return draft_revision(service.measurements, model, recipe, bases[task], arrived, service.metrics.stage)

    return dict(zip(bases, in_parallel(draft, bases), strict=True))


def _is_stale(draft: Draft, basis: Basis) -> bool:
    return (basis.next_number, basis.zpat_positions) != (draft.basis.next_number, draft.basis.zpat_positions)


def _is_change(task: Task, draft: Draft) -> bool:
    previous = draft.basis.previous
    if previous is None or task.arrival:
        return True
    same_method = task.method_for(previous) == Method(previous.model, previous.recipe)
    return not (same_method and previous.results.select(_VERDICT).equals(draft.results.select(_VERDICT)))


def _write(connection: Connection, lot_id: int, task: Task, draft: Draft, made_by: dict[str, str]) -> tuple[int, int]:
    """The wafer's id, and how many dies on its issued map have turned bad."""
    previous, number, product, at = draft.basis.previous, draft.basis.next_number, task.method.model.product, now()
    made = load_dispositions(connection, previous.wafer_id, number) if previous else []
    shipping = draft.shipping(made)
    standing = {"revision": number, "status": shipping.status, "shipped": int(shipping.ships.sum()), "scored_at": at}
    if previous:
        wafer_id = previous.wafer_id
        update_rows(connection, wafers, standing, id=wafer_id)
        turned_bad = count_turned_bad(connection, wafer_id, previous.shipping(made).ships, shipping.ships)
    else:
        new = {"lot_id": lot_id, "product": product, "received_at": at, "sequence": 0}
        wafer_id, turned_bad = insert_row(connection, wafers, **task.key._asdict(), **standing, **new), 0
    _append_revision(connection, wafer_id, task, draft, made_by)
    results = draft.results.drop_columns("ships").append_column("ships", [shipping.ships])
    replace_dies(connection, wafer_id, product, at, results)
    return wafer_id, turned_bad


def _append_revision(connection: Connection, wafer_id: int, task: Task, draft: Draft, made_by: dict[str, str]) -> None:
    method, summary = task.method_for(draft.basis.previous), draft.summary.model_dump(mode="json")
    piece_count = len(draft.basis.previous.pieces) if draft.basis.previous else 0
    if arrival := task.arrival:
        piece_count += 1
        origin = {"submission_id": arrival.submission_id, "position": arrival.position}
        insert_row(connection, pieces, wafer_id=wafer_id, number=piece_count, **origin)
    revision = {
        "wafer_id": wafer_id,
        "number": draft.basis.next_number,
        "cause": task.cause,
        "model_id": method.model.id,
        "recipe_id": method.recipe.id,
        "piece_count": piece_count,
        "holds_since": draft.holds_since,
        "located": draft.located,
        "summary": summary,
        "setup": asdict(draft.setup),
        "zpat_positions": draft.basis.zpat_positions,
        "results": encode_results(draft.results),
    }
    figures = {name: summary[name] for name in (*COUNTS, "threshold", "target_yield")}
    insert_row(connection, revisions, **revision, **figures, **made_by)
