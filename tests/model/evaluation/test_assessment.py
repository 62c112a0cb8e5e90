from dataclasses import replace

import numpy as np
import pytest

from waferscreen_model.errors import InputError
from waferscreen_model.evaluation.assessment import EvaluationOptions, assess
from waferscreen_model.evaluation.cost import Costs, Stakes
from waferscreen_model.evaluation.report import evaluation_report
from waferscreen_model.evaluation.rule_scores import dynamic_pat_scores, nnr_scores
from waferscreen_model.evaluation.stand_ins import two_folds
from waferscreen_model.scoring.model import Model
from waferscreen_model.wafer import Wafer


@pytest.fixture(scope="module")
def model(bundle):
    return Model.load(bundle)


@pytest.fixture
def wafers(fab):
    return fab.lot("NEW", wafers=4, seed=5, fail_rate=0).wafers


def stop_on_fail(wafer, rows, test, sigmas):
    wafer.values[rows, test] += sigmas * wafer.values[:, test].std()
    wafer.values[rows, test + 1 :], wafer.passed[rows] = np.nan, False


def test_tester_fails_stand_in_with_their_flow_cut_at_the_test_that_most_failed(model, wafers):
    test = max(range(20, 30), key=lambda test: len(np.unique(wafers[0].values[:, test])))
    for wafer in wafers:
        stop_on_fail(wafer, np.arange(10, 300, 60), test, 12)
        stop_on_fail(wafer, [3], 35, 0)
    found = assess(model, wafers, EvaluationOptions(stakes=Stakes(1, 1e4, 50)))
    assert set(found.trial.kinds) == {"", f"failed at {wafers[0].tests[test]}"}
    assert (found.trial.defective.sum(), len(found.trial.kinds)) == (20, 4 * 299)
    assert [(one.target_yield, one.screen) for one in found.comparisons] == [
        (target, screen) for target in (0.95, 0.99) for screen in ("model", "PAT", "NNR")
    ]
    assert found.comparisons[3].recall.value > 0.9
    assert all(words in evaluation_report(found).decode() for words in ("stand in", "cheapest yield", "not measured"))


def test_too_few_tester_fails_are_refused_with_the_alternatives(model, wafers):
    stop_on_fail(wafers[0], np.arange(4), 25, 12)
    with pytest.raises(InputError, match=r"failed 4 of these dies.*planted"):
        assess(model, wafers, EvaluationOptions())


def test_any_yields_are_compared_at_equal_loss_and_the_overlap_adds_up(model, wafers):
    found = assess(model, wafers, EvaluationOptions(plant=True, yields=(0.995, 0.9)))
    own, pat, _ = found.comparisons[:3]
    assert (own.target_yield, found.comparisons[-1].target_yield) == (0.9, 0.995)
    assert pat.caught_by_both + pat.caught_by_model_only == own.caught_by_both
    assert pat.caught_by_both + pat.caught_by_screen_only == round(pat.recall.value * found.trial.defective.sum())
    with pytest.raises(InputError, match="20,000 healthy dies"):
        assess(model, wafers[:1], EvaluationOptions(plant=True, yields=(0.9999,)))


def test_nnr_finds_a_die_that_is_ordinary_for_the_wafer_but_not_for_its_place():
    x, y = np.divmod(np.arange(400), 20)
    values = x + 0.1 * np.random.default_rng(0).normal(size=400)
    values[45] = 10
    wafer = Wafer.of(values[:, None], ["a"], die_x=x, die_y=y)
    assert nnr_scores(wafer).argmax() == 45 and dynamic_pat_scores(wafer)[45] < 1
    assert not nnr_scores(Wafer.of(values[:, None], ["a"])).any()


def test_each_die_is_scored_once_by_a_model_that_did_not_learn_it():
    wafer = Wafer.of(np.arange(6)[:, None], ["a"])
    halves = [np.arange(6) < 2, np.ones(6, bool)]
    one, other = two_folds([wafer, replace(wafer, wf_key="2")], [np.arange(6) == 4] * 2, halves)
    assert [list(map(len, part)) for part in (one.train, one.test, other.train, other.test)] == [
        [2, 6],
        [4],
        [4],
        [2, 6],
    ]
    assert one.test[0].values[one.escapes[0]] == 4


@pytest.mark.parametrize(("escape_cost", "loss", "ppm"), [(1e6, 0.1, 0), (1e3, 0.001, 50), (1, 0, 100)])
def test_the_cheapest_yield_of_a_worked_example(escape_cost, loss, ppm):
    """Half of the defects show at a loss of 0.1%, and the rest at 10%."""
    scores, defective = np.r_[np.arange(10_000), [9989.5] * 20, [8999.5] * 20], np.arange(10_040) >= 10_000
    costs = Costs.of(scores, defective, Stakes(1, escape_cost, 100), seed=0)
    assert costs.loss[costs.best] == pytest.approx(loss, rel=0.05)
    assert costs.escaped_ppm[costs.best] == pytest.approx(ppm, abs=0.2)
    assert costs.cost[0] == 100 * escape_cost
    assert costs.best_yields[0] <= 1 - costs.loss[costs.best] <= costs.best_yields[1]


def test_stakes_are_given_together():
    assert Stakes.given(None, None, None) is None
    for given in ((1, None, 5), (1, -1, 5), (1, float("nan"), 5)):
        with pytest.raises(InputError, match="cost"):
            Stakes.given(*given)
