"""Appends revisions to wafers, all or none.

Scoring takes seconds, so it is done before any lock is taken. A wafer that someone else revised meanwhile is scored
again under the lock, so that neither change is lost.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from waferscreen.access.callers import Caller
from waferscreen.ingest.append import Revised, append_revision
from waferscreen.ingest.arrival import Arrival, changes
from waferscreen.ingest.draft import Change, draft_revision
from waferscreen.results.wafers import Cause
from waferscreen.runtime.service import Service
from waferscreen.store.changes import lock_lots, publish
from waferscreen.store.database import Connection
from waferscreen.store.history import Basis, WaferKey, load_bases
from waferscreen.store.products import Method
from waferscreen_model.parallel import in_parallel

_VERDICT = ["decision", "reason", "rules", "eligible"]


@dataclass(frozen=True, eq=False)
class Task:
    """One stored wafer to revise or, with an arrival, whichever wafers of one name it turns out to be of."""

    key: WaferKey
    cause: Cause
    method: Method | None = None
    """For a new wafer or a rescore. Otherwise a wafer keeps its model and recipe."""
    arrival: Arrival | None = None
    withdrawn: str = ""
    """The id of the submission to leave out."""
    lifted: Collection[str] = ()


@dataclass(frozen=True, eq=False)
class Drafted:
    bases: Sequence[Basis]
    revised: Sequence[Revised]


def draft_all(service: Service, product: str, tasks: Sequence[Task]) -> dict[Task, Drafted]:
    with service.database.reading() as connection:
        bases = load_bases(connection, product, [task.key for task in tasks])
    return _draft_each(service, dict(zip(tasks, bases, strict=True)))


def commit(
    service: Service, caller: Caller, product: str, drafts: dict[Task, Drafted], begin: Callable[[Connection], bool]
) -> bool:
    """`begin` writes what belongs in the same transaction, and cancels the commit by returning False."""
    with service.metrics.stage("store"), service.database.writing() as connection:
        if not begin(connection):
            return False
        lot_ids = lock_lots(connection, product, {task.key.lot_key for task in drafts})
        bases = zip(drafts, load_bases(connection, product, [task.key for task in drafts]), strict=True)
        stale = {task: now for task, now in bases if _state(now) != _state(drafts[task].bases)}
        changed = [
            (lot_ids[task.key.lot_key], revised)
            for task, drafted in (drafts | _draft_each(service, stale)).items()
            for revised in drafted.revised
            if _is_change(revised)
        ]
        runtime = service.bundles.runtime
        written = dict(append_revision(connection, caller, runtime, lot_id, revised) for lot_id, revised in changed)
        publish(connection, written)
    for _, revised in changed:
        service.metrics.observe(product, revised.draft.summary)
    service.metrics.turned_bad(product, sum(written.values()))
    return True


def _draft_each(service: Service, bases: dict[Task, list[Basis]]) -> dict[Task, Drafted]:
    def revise(task: Task, basis: Basis, change: Change) -> Revised:
        method = task.method
        if basis.previous and (method is None or (basis.pieces and task.cause != "rescore")):
            method = Method(basis.previous.model, basis.previous.recipe)
        assert method is not None
        model, recipe = service.bundles.load(method.model), method.recipe.recipe
        draft = draft_revision(service.measurements, model, recipe, basis, change, service.metrics.stage)
        return Revised(draft, task.cause, method, task.arrival.position if task.arrival else None)

    def draft(task: Task) -> Drafted:
        if task.arrival:
            found = list(changes(service.measurements, task.arrival, bases[task]))
        else:
            own = (basis for basis in bases[task] if basis.key == task.key and basis.pieces)
            found = [(basis, _stored_change(task, basis)) for basis in own]
        return Drafted(bases[task], [revise(task, basis, change) for basis, change in found])

    return dict(zip(bases, in_parallel(draft, bases), strict=True))


def _stored_change(task: Task, basis: Basis) -> Change:
    pieces = tuple(piece for piece in basis.pieces if piece.submission_id != task.withdrawn)
    return Change(task.cause, pieces, lifted=task.lifted)


def _state(bases: Sequence[Basis]) -> list[object]:
    return [(basis.key, basis.next_number, basis.zpat_positions, basis.released) for basis in bases]


def _is_change(revised: Revised) -> bool:
    draft, previous = revised.draft, revised.draft.basis.previous
    if previous is None or draft.pieces != previous.pieces or revised.method != Method(previous.model, previous.recipe):
        return True
    causes = [sorted(hold.cause for hold in summary.holds) for summary in (draft.summary, previous.summary)]
    return causes[0] != causes[1] or not previous.results.select(_VERDICT).equals(draft.results.select(_VERDICT))
