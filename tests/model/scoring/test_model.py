from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waferscreen_model.errors import InputError
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import Approvals, Decision
from waferscreen_model.wafer import ABSENT, Spec


@pytest.fixture(scope="module")
def model(bundle):
    return Model.load(bundle)


@pytest.fixture
def wafer(fab):
    return fab.lot("NEW", wafers=1, seed=7).wafers[0]


def changed(wafer, row, columns, values):
    edited = wafer.values.copy(order="F")
    edited[row, columns] = values
    return replace(wafer, values=edited)


def a_passing_row(model, wafer):
    return int(np.nanargmin(model.score(wafer).score))


def smooth_tests(wafer):
    return [test for test, column in enumerate(wafer.values.T) if len(np.unique(column)) > 100]


def test_about_one_healthy_die_in_twenty_is_screened(model, fab):
    decisions = np.concatenate([model.score(w).decision[w.passed] for w in fab.lot("NEW", wafers=8, seed=3).wafers])
    assert 0.03 < np.mean(decisions == Decision.SCREEN) < 0.075


def test_most_latent_defects_are_screened(model, fab):
    lot = fab.lot("NEW", wafers=6, seed=4, defect_rate=0.04, kinds=["single", "group"], strength=1.5)
    decisions = {wafer.wf_key: model.score(wafer).decision for wafer in lot.wafers}
    assert np.mean([decisions[defect.wf_key][defect.row] == Decision.SCREEN for defect in lot.defects]) > 0.85


def test_the_decision_follows_the_p_value(model, wafer):
    for target in (0.9, 0.95, 0.99):
        scores = model.score(wafer, target)
        assert ((scores.p_value <= 1 - target + 1e-12) == (scores.decision == Decision.SCREEN)).all()
        assert ((scores.decision == Decision.FAIL) == ~wafer.passed).all()
        assert np.isnan(scores.score[~wafer.passed]).all()


def test_a_yield_beyond_the_calibration_is_refused(model):
    with pytest.raises(InputError, match="calibration dies"):
        model.threshold(0.9999)


@pytest.mark.parametrize("located", [True, False])
def test_scores_are_identical_in_any_order_of_rows_and_columns(model, wafer, located):
    if not located:
        wafer = replace(wafer, die_x=np.full(len(wafer), ABSENT, np.int32))
    order = np.random.default_rng(0).permutation(len(wafer))
    shuffled = wafer.take(order).with_tests(wafer.tests[::-1])
    np.testing.assert_array_equal(model.score(shuffled).score, model.score(wafer).score[order])


def test_a_shifted_test_is_named_with_its_measured_and_expected_value(model, wafer):
    row = a_passing_row(model, wafer)
    for test in smooth_tests(wafer)[::5]:
        original, spread = wafer.values[row, test], np.nanstd(wafer.values[wafer.passed, test])
        edited = changed(wafer, row, test, original + 15 * spread)
        scores, own = model.score(edited), model.tests.index(wafer.tests[test])
        assert scores.decision[row] == Decision.SCREEN
        assert scores.top_tests[row, 0] == own
        assert scores.top_measured[row, 0] == edited.values[row, test]
        assert abs(scores.top_expected[row, 0] - original) < 4 * spread


def test_an_explanation_agrees_with_the_score_and_points_at_the_program(model, wafer):
    row, test = a_passing_row(model, wafer), smooth_tests(wafer)[3]
    edited = changed(wafer, row, test, 999.9 + 1e3 * wafer.values[row, test])
    explanation, program = (
        model.explain(model.examine(edited), row),
        model.manifest.programs[model.tests.index(wafer.tests[test])],
    )
    assert explanation.score == model.score(edited).score[row]
    assert max(explanation.programs, key=explanation.programs.get) == program
    first, second = (model.reconstruct(model.examine(edited), row) for _ in range(2))
    np.testing.assert_array_equal(first.reconstructed, second.reconstructed)
    assert max(first.programs, key=first.programs.get) == program


def test_a_failed_die_has_no_explanation(model, wafer):
    with pytest.raises(InputError, match="tester failed"):
        model.explain(model.examine(wafer), int(np.argmin(wafer.passed)))


@pytest.mark.parametrize("mark", [999.9e9, -3.4e38, 3.4e38, np.inf])
def test_wild_dies_are_screened_and_leave_the_others_alone(model, wafer, mark):
    rows = np.flatnonzero(wafer.passed)[[5, 100, 200]]
    before, after = model.score(wafer), model.score(changed(wafer, rows, slice(None), mark))
    assert np.isfinite(after.score[rows]).all()
    assert (after.decision[rows] == Decision.SCREEN).all()
    assert np.delete(before.decision != after.decision, rows).mean() <= 0.011


def test_a_die_that_differs_on_a_constant_test_is_screened(model, wafer):
    row, constant = a_passing_row(model, wafer), np.flatnonzero(np.ptp(wafer.values[wafer.passed], axis=0) == 0)[0]
    scores = model.score(changed(wafer, row, constant, wafer.values[row, constant] * 1.01 + 1e-9))
    assert scores.decision[row] == Decision.SCREEN
    assert model.tests[scores.top_tests[row, 0]] == wafer.tests[constant]


def test_a_cluster_of_bad_dies_does_not_hide_itself(model, wafer):
    rows, test = np.flatnonzero(wafer.passed)[::7], smooth_tests(wafer)[0]
    shift = 12 * np.nanstd(wafer.values[wafer.passed, test])
    scores = model.score(changed(wafer, rows, test, wafer.values[rows, test] + shift))
    assert np.mean(scores.decision[rows] == Decision.SCREEN) > 0.9


@pytest.mark.parametrize(("columns", "reason"), [(slice(None), "no results"), (slice(5, None), "half"), (3, "lacks 1")])
def test_a_die_with_too_few_results_is_unscored(model, wafer, columns, reason):
    row = a_passing_row(model, wafer)
    scores = model.score(changed(wafer, row, columns, np.nan))
    assert scores.decision[row] == Decision.UNSCORED
    assert reason in scores.reason[row]


def test_an_aborted_die_is_unscored(model, wafer):
    row = a_passing_row(model, wafer)
    wafer.aborted[row] = True
    assert model.score(wafer).decision[row] == Decision.UNSCORED


def test_a_lone_gross_outlier_is_screened_against_the_reference(model, wafer):
    row, tests = a_passing_row(model, wafer), smooth_tests(wafer)[:6]
    scores = model.score(changed(wafer, row, tests, 50 * wafer.values[row, tests]).take(np.array([row])))
    assert scores.used_reference
    assert scores.decision[0] == Decision.SCREEN


def test_added_tests_and_letter_case_change_no_score(model, wafer):
    revised = replace(
        wafer, tests=(*map(str.upper, wafer.tests), "new"), values=np.c_[wafer.values, wafer.values[:, 0]]
    )
    scores = model.score(revised)
    np.testing.assert_array_equal(scores.score, model.score(wafer).score)
    assert (scores.changes.added, scores.changes.dropped, scores.changes.renamed) == (("new",), (), {})


def test_a_renamed_test_is_dropped_until_it_has_an_alias(model, wafer):
    revised = replace(wafer, tests=("other", *wafer.tests[1:]))
    assert model.score(revised).changes.dropped == (wafer.tests[0],)
    assert np.isfinite(model.score(revised).score[wafer.passed]).all()
    np.testing.assert_array_equal(
        model.score(revised, approvals=Approvals({"other": wafer.tests[0]})).score, model.score(wafer).score
    )


@pytest.mark.parametrize("declared", [True, False])
def test_a_test_in_another_unit_is_converted_and_reported(model, wafer, declared):
    name = next(name for name in wafer.tests if model.manifest.units.get(name) == "V")
    test = wafer.tests.index(name)
    revised = changed(wafer, slice(None), test, wafer.values[:, test] * 1000)
    scores = model.score(replace(revised, specs={name: Spec("mV")} if declared else {}))
    assert scores.changes.rescaled == {name: pytest.approx(1e-3)}
    np.testing.assert_allclose(scores.score, model.score(wafer).score, rtol=0.05)


def test_another_test_program_is_refused(model, wafer):
    with pytest.raises(InputError, match="check that it comes from the test program of demo"):
        model.score(replace(wafer, tests=tuple(f"x{index}" for index in range(len(wafer.tests)))))


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(0, 120), st.floats(0, 0.5))
def test_whatever_the_values_only_a_finite_score_under_the_threshold_passes(model, fab, seed, dies, share):
    rng, wafer = np.random.default_rng(seed), fab.lot("ANY", wafers=1, seed=1).wafers[0].take(np.arange(dies))
    odd = rng.random(wafer.values.shape) < share * (np.arange(dies) > 0)[:, None]
    wafer.values[odd] = rng.choice([np.nan, 0, -1, 1e-44, 3.4e38, -3.4e38], odd.sum())
    scores = model.score(wafer)
    assert ((scores.decision == Decision.PASS) == (scores.score <= scores.threshold)).all()
    assert ((scores.reason != "") == np.isin(scores.decision, (Decision.SCREEN, Decision.UNSCORED))).all()
