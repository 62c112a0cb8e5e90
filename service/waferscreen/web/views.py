"""Records, rearranged for a chart or a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from waferscreen.results.explaining import DieExplanation
from waferscreen.results.wafers import WaferState
from waferscreen.screening.map_frame import as_drawn
from waferscreen.screening.result_table import decided
from waferscreen.screening.shipping import WITHDRAWN
from waferscreen_model.insertion import earlier_name
from waferscreen_model.scoring.changes import Change

_TESTS_SHOWN = 10


@dataclass(frozen=True)
class Reading:
    test: str
    unit: str
    measured: float | None
    expected: float | None
    deviation: float
    percentile: float | None


def orientation(state: WaferState) -> dict[str, Any]:
    """How the wafer lay on the prober. The recipe fills in what its file does not say, as it does for ink maps."""
    setup, style = state.revision.setup, state.revision.recipe.recipe.maps
    drawn = as_drawn(setup, style)
    return {
        "flat": drawn.flat,
        "flat_from": "" if setup.flat else " (by recipe)" if style.flat else " (assumed)",
        "x_grows": drawn.x_grows,
        "y_grows": drawn.y_grows,
        "aspect": setup.die_height_mm / setup.die_width_mm if setup.die_height_mm and setup.die_width_mm else None,
    }


def map_table(state: WaferState, brief: bool) -> pa.Table:
    """The columns that a page's map draws. It tells apart the dies that ship by a release or on a sample's word."""
    results, ships = state.revision.results, state.shipping.ships
    special = {"released": ships & ~results["eligible"].to_numpy(), "untested": ships & decided(results, "unscored")}
    dies = special | state.outcomes
    outcome = pa.array([*dies, WITHDRAWN]).take(np.select(list(dies.values()), range(len(dies)), len(dies)))
    more = () if brief else ("part_id", "site", "hard_bin", "soft_bin", "score")
    return state.table.select(["die_x", "die_y", "decision", *more]).append_column("outcome", outcome)


def flagged_dies(state: WaferState) -> pa.Table:
    """The screened dies, worst first, then the unscored and any that an earlier screen or a scrap holds back."""
    decision = state.table["decision"]
    held_back = pc.and_(pc.equal(decision, "pass"), ~state.shipping.cleared)
    flagged = pc.or_(pc.is_in(decision, pa.array(["screen", "unscored"])), held_back)
    return state.table.filter(flagged).sort_by([("score", "descending")])


def leading_readings(found: DieExplanation, top_tests: Sequence[str]) -> list[Reading]:
    """The tests that the screen named, in its order, then the most deviant of the others."""
    columns = (found.tests, found.units, found.measured, found.expected, found.deviation, found.percentile)
    rows: Any = zip(*columns, strict=True)
    readings = (Reading(*row) for row in rows if row[4] is not None)
    rank = {test: place for place, test in enumerate(top_tests)}
    return sorted(readings, key=lambda one: (rank.get(one.test, len(rank)), -abs(one.deviation)))[:_TESTS_SHOWN]


def leading_changes(found: DieExplanation, readings: Sequence[Reading]) -> list[Change]:
    """Of the tests in `readings`, at whichever insertion they stood out."""
    return list(
        dict.fromkeys(
            change
            for one in readings
            for change in found.changes
            if one.test in (change.test, earlier_name(change.product, change.test))
        )
    )
