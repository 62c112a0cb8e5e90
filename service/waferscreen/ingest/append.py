"""Writes one wafer's next revision, and brings its current state into line. Its lot must be locked."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from importlib.metadata import version

from waferscreen.access.callers import Caller
from waferscreen.errors import ConflictError
from waferscreen.ingest.draft import Draft
from waferscreen.results.wafers import Cause
from waferscreen.screening.result_table import decided, integers
from waferscreen.screening.shipping import WITHDRAWN, Disposition
from waferscreen.store.changes import count_turned_bad
from waferscreen.store.current import replace_dies
from waferscreen.store.database import Connection
from waferscreen.store.history import Revision, WaferKey, load_dispositions
from waferscreen.store.products import Method
from waferscreen.store.result_tables import encode_table, encode_verdicts
from waferscreen.store.rows import delete_rows, find_rows, insert_row, update_rows
from waferscreen.store.tables import COUNTS, dispositions, failures, lots, now, pieces, result_tables, revisions, wafers

# A wafer that comes in a few pieces keeps all its tables, which cost little.
_TABLES_ALWAYS_KEPT = 4


@dataclass(frozen=True, eq=False)
class Revised:
    draft: Draft
    cause: Cause
    method: Method
    position: int | None
    """If the draft's last piece is new: the wafer's place in its submission."""


def append_revision(
    connection: Connection, caller: Caller, runtime: str, lot_id: int, revised: Revised
) -> tuple[int, int]:
    """The wafer's id, and how many dies on its issued map have turned bad. `lot_id` is for a new wafer."""
    draft, product, at = revised.draft, revised.method.model.product, now()
    key, previous, number = draft.basis.key, draft.basis.previous, draft.basis.next_number
    wafer_id = previous.wafer_id if previous else _insert_wafer(connection, lot_id, product, key, at)
    made, turned_bad = load_dispositions(connection, wafer_id, number), 0
    shipping = draft.shipping(made)
    standing = {"revision": number, "status": shipping.status, "shipped": int(shipping.ships.sum()), "scored_at": at}
    update_rows(connection, wafers, standing, id=wafer_id)
    if previous:
        _check_failures_keep_their_dies(connection, wafer_id, draft)
        turned_bad = count_turned_bad(connection, wafer_id, previous.shipping(made).ships, shipping.ships)
        if _only_waited_for_dies(previous, revised, made):
            delete_rows(connection, result_tables, wafer_id=wafer_id, revision=previous.number)
    _insert_history(connection, wafer_id, revised, {"created_by": caller.name, "runtime": runtime})
    replace_dies(connection, wafer_id, product, at, draft.results.append_column("ships", [shipping.ships]))
    return wafer_id, turned_bad


def _insert_wafer(connection: Connection, lot_id: int, product: str, key: WaferKey, at: datetime) -> int:
    """A wafer that joins a lot which an engineer has held or scrapped is held in that engineer's name."""
    names = {**key._asdict(), "lot_match": key.match.lot_key, "wf_match": key.match.wf_key}
    new = {"received_at": at, "scored_at": at, "revision": 1, "sequence": 0, "status": "hold", "shipped": 0}
    wafer_id: int = insert_row(connection, wafers, lot_id=lot_id, product=product, **names, **new)
    if hold := find_rows(connection, lots, id=lot_id)[0].hold:
        why = {"comment": hold["comment"], "created_by": hold["created_by"]}
        insert_row(connection, dispositions, wafer_id=wafer_id, revision=1, sequence=0, action="hold", **why)
    return wafer_id


def _insert_history(connection: Connection, wafer_id: int, revised: Revised, made_by: dict[str, str]) -> None:
    draft, summary = revised.draft, revised.draft.summary.model_dump(mode="json")
    number, piece_count = draft.basis.next_number, draft.basis.previous.piece_count if draft.basis.previous else 0
    if revised.position is not None:
        piece, piece_count = draft.pieces[-1], piece_count + 1
        origin = {"submission_id": piece.submission_id, "position": revised.position, "sources": piece.sources}
        insert_row(connection, pieces, wafer_id=wafer_id, number=piece.number, **origin)
    revision = {
        "wafer_id": wafer_id,
        "number": number,
        "cause": revised.cause,
        "software_version": version("waferscreen"),
        "model_id": revised.method.model.id,
        "recipe_id": revised.method.recipe.id,
        "piece_count": piece_count,
        "withdrawn_pieces": sorted(set(range(1, piece_count + 1)) - {piece.number for piece in draft.pieces}),
        "unique_part_ids": draft.unique_part_ids,
        "holds_since": draft.holds_since,
        "located": draft.located,
        "summary": summary,
        "setup": asdict(draft.setup),
        "zpat_positions": draft.basis.zpat_positions,
        "links": [one.link for one in draft.basis.earlier] or None,
        "results": encode_verdicts(draft.results),
    }
    figures = {name: summary[name] for name in (*COUNTS, "threshold", "target_yield")}
    insert_row(connection, revisions, **revision, **figures, **made_by)
    insert_row(connection, result_tables, wafer_id=wafer_id, revision=number, results=encode_table(draft.results))


def _only_waited_for_dies(previous: Revision, revised: Revised, made: Sequence[Disposition]) -> bool:
    """A submission that retests none of its dies follows it, and nobody decided anything on it."""
    if revised.cause != "submission" or previous.number <= _TABLES_ALWAYS_KEPT:
        return False
    retested = integers(revised.draft.results, "tested_in")[: len(previous.results)] > previous.number
    return not (retested.any() or any(one.revision == previous.number for one in made))


def _check_failures_keep_their_dies(connection: Connection, wafer_id: int, draft: Draft) -> None:
    gone = decided(draft.results, WITHDRAWN)
    if lost := [one for one in find_rows(connection, failures, wafer_id=wafer_id) if gone[one.die_row]]:
        raise ConflictError(
            f"Row {lost[0].die_row} of wafer {wafer_id} would be left with no test, but confirmed failure {lost[0].id} "
            "is recorded on it. Withdraw that failure first."
        )
