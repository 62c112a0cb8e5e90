from dataclasses import replace

import numpy as np
import pytest

from waferscreen.screening.recipe import Recipe
from waferscreen.screening.screen import screen
from waferscreen.screening.strictness import strictness_of
from waferscreen_model.errors import InputError
from waferscreen_model.rules.flags import Rule
from waferscreen_model.scoring.model import Model


@pytest.mark.parametrize("rule", ["dynamic_pat", "nnr"])
def test_a_rule_bound_for_one_test_and_side_screens_there_alone_and_leaves_the_model_as_it_was(bundle, wafers, rule):
    model, wafer = Model.load(bundle), wafers[0]
    test = model.tests[10]
    values, column = wafer.values.copy(), wafer.tests.index(test)
    high, low, other = np.flatnonzero(wafer.passed)[[10, 100, 200]]
    for row, at, sigmas in ((high, column, 8), (low, column, -8), (other, wafer.tests.index(model.tests[11]), 8)):
        values[row, at] += sigmas * np.nanstd(values[wafer.passed, at])
    wafer = replace(wafer, values=values)

    def flagged(**more):
        result = screen(model, Recipe(test_rules=[{"rule": rule, "tests": test.upper(), **more}]), wafer)
        assert np.array_equal(result.scores.score, screen(model, Recipe(), wafer).scores.score, equal_nan=True)
        rows = np.flatnonzero(result.flags & Rule[rule.upper()])
        assert not result.eligible[rows].any() and all(f"rule {rule}: {test}" in why for why in result.reason[rows])
        return set(rows) & {high, low, other}

    assert [flagged(side=side) for side in ("both", "high", "low")] == [{high, low}, {high}, {low}]


def test_chosen_tests_keep_their_own_sigmas_under_a_rule_that_binds_for_all():
    tests, chosen = ["10:Leak  A[0]", "11:Leak B", "12:Vmin"], [{"tests": "*leak a[0]", "sigmas": 4, "side": "high"}]

    def sigmas(**recipe):
        return np.nan_to_num(strictness_of(Recipe(**recipe), tests).sigmas(Rule.DYNAMIC_PAT)).tolist()

    assert sigmas(test_rules=chosen) == [[0, 0, 0], [4, 0, 0]]
    assert sigmas(test_rules=chosen, binding=["dynamic_pat"]) == [[6, 6, 6], [4, 6, 6]]
    with pytest.raises(InputError, match="no test like 'leak'"):
        sigmas(test_rules=[{"tests": "leak"}])
