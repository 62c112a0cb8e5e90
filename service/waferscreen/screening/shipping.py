"""The one rule for what ships.

A die ships if it is eligible or an engineer released it, and its wafer is neither held nor scrapped. It is eligible if
its last attempt passed screening, no earlier one was screened, and it is not in doubt. A tester fail never ships.
A retest does not clear a scrap or an engineer's hold, and it voids a release. What an earlier insertion has rejected or
held can be released only there.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from waferscreen.records import Signed
from waferscreen.screening.holds import Hold
from waferscreen_model.wafer import Mask

Action = Literal["release", "scrap", "hold"]
Status = Literal["ok", "hold", "released", "scrapped", "withdrawn"]
WITHHELD: tuple[Status, ...] = ("hold", "scrapped", "withdrawn")
WITHDRAWN = "withdrawn"
"""The decision in a row that has no attempt left. The row stays, so that no die ever changes its row."""


class Disposition(Signed):
    id: int
    wafer_id: int
    die_row: int | None
    """Null for the whole wafer."""
    revision: int
    sequence: int | None
    """The wafer's, just before. Null in the first database format."""
    action: Action
    comment: str


@dataclass(frozen=True, eq=False)
class Shipping:
    status: Status
    cleared: Mask
    """The dies that would ship if the wafer did."""

    @property
    def ships(self) -> Mask:
        return self.cleared & (self.status not in WITHHELD)

    @property
    def rejected(self) -> Mask:
        """A hold rejects no die, since it may end in a release."""
        return ~self.cleared | (self.status == "scrapped")


def what_ships(
    results: pa.Table, holds: Sequence[Hold], holds_since: int = 0, dispositions: Sequence[Disposition] = ()
) -> Shipping:
    here = _decided_here(results, holds, holds_since, dispositions)
    return Shipping(here.status, here.cleared & results["rejected_at"].is_null().to_numpy())


def own_shipping(
    results: pa.Table, holds: Sequence[Hold], holds_since: int, dispositions: Sequence[Disposition]
) -> Shipping:
    """What this insertion alone would ship. Only that is passed on, so two that bind each other cannot deadlock."""
    return _decided_here(results, [hold for hold in holds if not hold.is_inherited], holds_since, dispositions)


def _decided_here(
    results: pa.Table, holds: Sequence[Hold], holds_since: int, dispositions: Sequence[Disposition]
) -> Shipping:
    """Apply the dispositions, oldest first. A release from before a retest or a new hold is skipped."""
    cleared = results["eligible"].to_numpy().copy()
    for disposition in dispositions:
        row, release = disposition.die_row, disposition.action == "release"
        if row is None or (release and disposition.revision < results["tested_in"][row].as_py()):
            continue
        cleared[row] = release
        if not release and (joined := results["same_as"][row]).is_valid:
            cleared[joined.as_py()] = False
    failed, withdrawn = (pc.equal(results["decision"], decision).to_numpy() for decision in ("fail", WITHDRAWN))
    status = "withdrawn" if withdrawn.all() else wafer_status(holds, holds_since, dispositions)
    return Shipping(status, cleared & ~failed & ~withdrawn)


def wafer_status(holds: Sequence[Hold], holds_since: int, dispositions: Sequence[Disposition]) -> Status:
    """Of a wafer that has dies. `holds` are those that screening found."""
    if stops := standing_stops(holds_since, dispositions):
        return "scrapped" if any(stop.action == "scrap" for stop in stops) else "hold"
    actions = {made.action for made in _of_wafer(holds_since, dispositions)}
    if "release" not in actions or any(hold.is_inherited for hold in holds):
        return "hold" if holds else "ok"
    return "released" if holds or "hold" in actions else "ok"


def standing_stops(holds_since: int, dispositions: Sequence[Disposition]) -> list[Disposition]:
    """The engineers' holds and scraps of the wafer that no release has ended."""
    return list(takewhile(lambda made: made.action != "release", reversed(_of_wafer(holds_since, dispositions))))


def _of_wafer(holds_since: int, dispositions: Sequence[Disposition]) -> list[Disposition]:
    own = (made for made in dispositions if made.die_row is None)
    return [made for made in own if made.action != "release" or made.revision >= holds_since]
