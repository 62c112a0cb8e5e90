"""Appends revisions to wafers, all or none.

Scoring takes seconds, so it is done before any lock is taken. A wafer that someone else revised meanwhile is scored
again under the lock, so that neither change is lost.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from waferscreen.access.callers import Caller
from waferscreen.ingest.append import Revised, append_revision
from waferscreen.ingest.arrival import Arrival, changes
from waferscreen.ingest.draft import Change, draft_revision
from waferscreen.results.wafers import Cause
from waferscreen.runtime.service import Service
from waferscreen.screening.summary import WaferSummary
from waferscreen.store.changes import lock_lots, publish
from waferscreen.store.database import Connection, Row
from waferscreen.store.history import Basis, WaferKey, load_bases
from waferscreen.store.links import Flow, namesakes
from waferscreen.store.measurements import hiding_files_of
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

    def method_for(self, basis: Basis) -> Method | None:
        if basis.previous and (self.method is None or (basis.pieces and self.cause != "rescore")):
            return Method(basis.previous.model, basis.previous.recipe)
        return self.method


@dataclass(frozen=True, eq=False)
class Drafted:
    bases: Sequence[Basis]
    revised: Sequence[Revised]


@dataclass(frozen=True)
class Written:
    product: str
    wafer_id: int
    turned_bad: int
    summary: WaferSummary | None = None
    """If it got a revision."""


def draft_all(service: Service, product: str, tasks: Sequence[Task]) -> dict[Task, Drafted]:
    with service.database.reading() as connection:
        bases = _load(connection, product, tasks)
    return _draft_each(service, bases)


def commit(
    service: Service, caller: Caller, product: str, drafts: dict[Task, Drafted], begin: Callable[[Connection], bool]
) -> bool:
    """`begin` writes what belongs in the same transaction, and cancels the commit by returning False."""
    with service.metrics.stage("store"), service.database.writing() as connection:
        if not begin(connection):
            return False
        lot_ids = lock_lots(connection, product, {task.key.lot_key for task in drafts})
        bases = _load(connection, product, list(drafts))
        stale = {task: now for task, now in bases.items() if _state(now) != _state(drafts[task].bases)}
        written = [
            _write(service, caller, connection, lot_ids[task.key.lot_key], revised)
            for task, drafted in (drafts | _draft_each(service, stale)).items()
            for revised in drafted.revised
            if _is_change(revised)
        ]
        written = pass_on(service, caller, connection, written)
    count(service, written)
    return True


def pass_on(service: Service, caller: Caller, connection: Connection, changed: Sequence[Written]) -> list[Written]:
    """Revise the later insertions of the `changed` wafers, and put all on the change feed. Call it last.

    It is part of the same transaction, so no map is ever issued that lacks what an earlier insertion has decided.
    """
    written, flow = list(changed), Flow(connection)
    while changed:
        later = namesakes(connection, [one.wafer_id for one in changed])
        changed = [one for wafer in later for one in _follow(service, caller, connection, flow, wafer)]
        written += changed
    publish(connection, dict.fromkeys(one.wafer_id for one in written))
    return written


def count(service: Service, written: Sequence[Written]) -> None:
    """Once it is committed."""
    for one in written:
        if one.summary:
            service.metrics.observe(one.product, one.summary)
        service.metrics.turned_bad(one.product, one.turned_bad)


def _follow(service: Service, caller: Caller, connection: Connection, flow: Flow, wafer: Row) -> list[Written]:
    task = Task(WaferKey(wafer.lot_key, wafer.wf_key, wafer.population), "other insertion")
    bases = [basis for basis in _load(connection, wafer.product, [task], flow)[task] if basis.has_news_from_earlier]
    with hiding_files_of(wafer.product):
        drafted = _draft_each(service, {task: bases})[task]
    return [_write(service, caller, connection, wafer.lot_id, revised) for revised in drafted.revised]


def _write(service: Service, caller: Caller, connection: Connection, lot_id: int, revised: Revised) -> Written:
    wafer_id, turned_bad = append_revision(connection, caller, service.bundles.runtime, lot_id, revised)
    return Written(revised.method.model.product, wafer_id, turned_bad, revised.draft.summary)


def _load(
    connection: Connection, product: str, tasks: Sequence[Task], flow: Flow | None = None
) -> dict[Task, list[Basis]]:
    flow = flow or Flow(connection)

    def linked(task: Task, basis: Basis) -> Basis:
        method = task.method_for(basis)
        return replace(basis, earlier=flow.earlier(method.model, method.recipe.recipe, basis.key)) if method else basis

    stored = zip(tasks, load_bases(connection, product, [task.key for task in tasks]), strict=True)
    return {task: [linked(task, basis) for basis in bases] for task, bases in stored}


def _draft_each(service: Service, bases: dict[Task, list[Basis]]) -> dict[Task, Drafted]:
    def revise(task: Task, basis: Basis, change: Change) -> Revised:
        method = task.method_for(basis)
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
    return [
        (basis.key, basis.next_number, basis.zpat_positions, basis.released, [one.link.state for one in basis.earlier])
        for basis in bases
    ]


def _is_change(revised: Revised) -> bool:
    draft, previous = revised.draft, revised.draft.basis.previous
    if previous is None or draft.pieces != previous.pieces or revised.method != Method(previous.model, previous.recipe):
        return True
    if draft.pieces and draft.basis.has_news_from_earlier:
        return True
    causes = [sorted(hold.cause for hold in summary.holds) for summary in (draft.summary, previous.summary)]
    return causes[0] != causes[1] or not previous.results.select(_VERDICT).equals(draft.results.select(_VERDICT))
