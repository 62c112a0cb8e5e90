"""What becomes of each die. Every die has exactly one outcome, so the counts add up wherever they are shown."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from waferscreen.screening.result_table import decided
from waferscreen.screening.shipping import WITHDRAWN, Shipping
from waferscreen_model.rules.flags import Rule
from waferscreen_model.wafer import Mask


def dies_by_outcome(results: pa.Table, shipping: Shipping, threshold: float, binding: Rule) -> dict[str, Mask]:
    """A die that does not ship is under the first cause that stops it. Withdrawn rows have no outcome."""
    causes = {
        "shipping": shipping.ships,
        "on_hold": shipping.cleared & (shipping.status == "hold"),
        "earlier": results["eligible"].to_numpy() & results["rejected_at"].is_valid().to_numpy(),
        "scrapped": shipping.cleared | results["eligible"].to_numpy(),
        "tester": decided(results, "fail"),
        "unscored": decided(results, "unscored"),
        "model": results["score"].to_numpy() > threshold,
        **{rule.labels[0]: flagged_by(results, rule) for rule in binding},
        "screened_before": results["screened_before"].to_numpy(),
        "in_doubt": results["in_doubt"].to_numpy(),
    }
    outcomes, left = {}, ~decided(results, WITHDRAWN)
    for cause, dies in causes.items():
        outcomes[cause], left = dies & left, left & ~dies
    return outcomes


def count_outcomes(outcomes: dict[str, Mask]) -> dict[str, int]:
    return {outcome: int(dies.sum()) for outcome, dies in outcomes.items() if dies.any()}


def flagged_by(results: pa.Table, rules: Rule) -> Mask:
    lists, flagged = results["rules"].combine_chunks(), np.zeros(len(results), np.bool_)
    hits = pc.is_in(lists.flatten(), pa.array(rules.labels, pa.string()))
    flagged[pc.list_parent_indices(lists).filter(hits).to_numpy()] = True
    return flagged
