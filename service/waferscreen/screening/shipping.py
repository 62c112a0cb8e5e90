"""The one rule for what ships.

A die ships if it passed screening or an engineer released it, and its wafer is neither held nor scrapped. A tester
fail never ships. A retest does not clear a screen or a scrap, and it voids a release.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from waferscreen.records import Signed
from waferscreen.screening.result_table import decided
from waferscreen_model.wafer import Mask

Action = Literal["release", "scrap"]
Status = Literal["ok", "hold", "released", "scrapped"]
WITHHELD: tuple[Status, ...] = ("hold", "scrapped")


class Disposition(Signed):
    id: int
    wafer_id: int
    die_row: int | None
    """Null for the whole wafer."""
    revision: int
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


def what_ships(results: pa.Table, held: bool, holds_since: int, dispositions: Sequence[Disposition]) -> Shipping:
    """Apply the dispositions, oldest first, to a revision. A release from before a retest or a new hold is skipped."""
    cleared = results["ships"].to_numpy() & ~results["screened_before"].to_numpy()
    tested_in = results["tested_in"].to_numpy()
    status: Status = "hold" if held else "ok"
    for disposition in dispositions:
        row, release = disposition.die_row, disposition.action == "release"
        if release and disposition.revision < (holds_since if row is None else tested_in[row]):
            continue
        if row is not None:
            cleared[row] = release
        else:
            status = "scrapped" if not release else "released" if held else "ok"
    return Shipping(status, cleared & ~decided(results, "fail"))
