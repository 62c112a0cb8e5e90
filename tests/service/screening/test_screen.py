from dataclasses import replace

import numpy as np
import pytest

from tests.quick import train_quickly
from waferscreen.attempts.history import History
from waferscreen.attempts.log import AttemptLog, joined
from waferscreen.readers.reading import read
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.result_table import RESULT_SCHEMA, result_table
from waferscreen.screening.screen import close_lots, screen, warm_up
from waferscreen.screening.summary import WaferSummary
from waferscreen_model.errors import InputError
from waferscreen_model.rules.flags import Rule
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import Decision
from waferscreen_model.wafer import Spec

ALL_RULES = Recipe(binding=["dynamic_pat", "static_pat", "nnr", "gdbn", "zpat"])


@pytest.fixture(scope="module")
def model(bundle):
    loaded = Model.load(bundle)
    warm_up(loaded)
    return loaded


@pytest.fixture
def wafer(fab):
    return fab.lot("N1", 1, seed=11).wafers[0]


def causes(model, wafer, **recipe):
    return [hold.cause for hold in screen(model, Recipe(**recipe), wafer).holds]


def test_chance_does_not_hold_healthy_wafers_of_any_size(model, fab):
    wafers = [wafer for lot in range(15) for wafer in fab.lot(f"H{lot}", 2, defect_rate=0.01).wafers]
    pieces = [wafer.take(np.arange(100, 100 + size)) for size, wafer in enumerate(wafers, 1)]
    assert [cause for wafer in wafers for cause in causes(model, wafer)] == []
    # The model may leave the dies of a tiny wafer unscored, which is the only thing that may hold it.
    assert {cause for piece in pieces for cause in causes(model, piece)} <= {"unscored"}


def test_rules_advise_until_the_recipe_makes_them_binding(model, fab):
    wafer = fab.lot("N1", 1, fail_rate=0.2).wafers[0]
    advised, bound = screen(model, Recipe(), wafer), screen(model, Recipe(binding=["gdbn"]), wafer)
    rebinned = (advised.flags & Rule.GDBN > 0) & (advised.decision == Decision.PASS)
    assert np.array_equal(advised.decision, advised.scores.decision)
    assert np.array_equal(bound.decision != advised.decision, rebinned)
    assert set(bound.reason[rebinned]) == {"rule gdbn"} and not bound.eligible[rebinned].any()
    assert bound.summary.loss["gdbn"] == rebinned.sum()
    assert sum(bound.summary.loss.values()) == len(wafer) - bound.summary.shipped


def test_a_die_that_only_pat_screens_names_the_test(model, wafer):
    result = screen(model, Recipe(binding=["dynamic_pat"], limits={"pat_sigmas": 3}), wafer)
    rows = result_table(result).take(np.flatnonzero(result.decision != result.scores.decision)).to_pylist()
    assert rows and all(row["reason"] == f"rule dynamic_pat: {row['top_tests'][0]}" for row in rows)
    assert all("dynamic_pat" in row["rules"] and not row["ships"] for row in rows)


def test_the_result_table_has_a_row_for_each_die_in_any_order(model, wafer):
    order = np.random.default_rng(0).permutation(len(wafer))
    result, shuffled = screen(model, ALL_RULES, wafer), screen(model, ALL_RULES, wafer.take(order))
    table = result_table(result)
    assert table.schema == RESULT_SCHEMA and table.take(order) == result_table(shuffled)
    assert WaferSummary.model_validate_json(result.summary.model_dump_json()) == shuffled.summary
    for row in table.to_pylist():
        assert (row["score"] is None) == (row["decision"] == "fail")
        assert bool(row["reason"]) == (row["decision"] == "screen")


def test_the_recipe_changes_the_yield_without_retraining(model, wafer):
    strict = screen(model, Recipe(target_yield=0.7), wafer)
    assert strict.summary.screen_rate == pytest.approx(0.3, abs=0.12)
    assert strict.status == "ok"


def test_zpat_acts_only_on_a_closed_lot_and_within_it(model, fab):
    wafers = [*fab.lot("A", 4, fail_rate=0).wafers, *fab.lot("B", 1, fail_rate=0).wafers]
    for wafer in wafers[:3]:
        wafer.passed[7] = False
    results = [screen(model, Recipe(binding=["zpat"]), wafer) for wafer in wafers]
    closed = close_lots(results)
    assert not any(result.summary.flagged["zpat"] for result in results)
    assert [np.flatnonzero(result.flags & Rule.ZPAT).tolist() for result in closed] == [[], [], [], [7], []]
    assert closed[3].decision[7] == Decision.SCREEN and "rule zpat" in closed[3].reason[7]


def test_more_than_one_percent_unscored_holds_the_wafer(model, wafer):
    rows, allowed = np.flatnonzero(wafer.passed), int(wafer.passed.sum() * 0.01)
    wafer.values[rows[:allowed]] = np.nan
    assert causes(model, wafer) == []
    wafer.values[rows[allowed]] = np.nan
    assert causes(model, wafer) == ["unscored"]


@pytest.mark.parametrize("binned", ["good", "bad"])
def test_sampled_testing_lifts_the_hold_and_says_what_ships(model, wafer, binned):
    rows = np.flatnonzero(wafer.passed)[::2]
    wafer.values[rows] = np.nan
    result = screen(model, Recipe(sampled_testing=binned), wafer)
    assert result.status == "ok" and (result.decision[rows] == Decision.UNSCORED).all()
    assert set(result.eligible[rows]) == {binned == "good"}


def test_sampled_testing_does_not_excuse_aborted_dies(model, wafer):
    rows = np.flatnonzero(wafer.passed)[:20]
    wafer.values[rows], wafer.aborted[rows] = np.nan, True
    result = screen(model, Recipe(sampled_testing="good"), wafer)
    assert result.status == "hold" and not result.eligible[rows].any()


def test_a_wafer_without_verdicts_is_held(model, wafer):
    wafer.passed[:], wafer.has_verdict[:] = True, False
    assert "no_verdicts" in causes(model, wafer)


def test_a_changed_program_is_held_until_the_recipe_approves(model, wafer):
    test = model.tests[0]
    dropped = wafer.with_tests([name for name in wafer.tests if name != test])
    assert causes(model, dropped) == ["program_change"]
    assert causes(model, dropped, approved_dropped=[test]) == []

    renamed = replace(wafer, tests=tuple("new" if name == test else name for name in wafer.tests))
    assert causes(model, renamed) == ["program_change"]
    assert causes(model, renamed, aliases={"new": test}) == []

    spec = wafer.specs[test]
    wafer.values[:, wafer.tests.index(test)] *= 1000
    in_milli = replace(spec, unit=f"m{spec.unit}", low=spec.low * 1000, high=spec.high * 1000)
    rescaled = replace(wafer, specs={**wafer.specs, test: in_milli})
    assert causes(model, rescaled) == ["program_change"]
    approved = screen(model, Recipe(approved_rescaled=[test]), rescaled)
    assert approved.status == "ok" and approved.summary.flagged["dynamic_pat"] < 30


@pytest.mark.parametrize(("share", "sigmas"), [(1, 3), (0.2, 6), (0.03, 20)])
def test_a_wafer_that_has_shifted_as_a_whole_is_held(model, fab, share, sigmas):
    assert "shifted" in causes(model, fab.lot("S", 1, shift_share=share, shift_sigmas=sigmas).wafers[0])


def test_a_wafer_that_screens_far_more_than_calibrated_is_held(model, fab):
    assert causes(model, fab.lot("D", 1, defect_rate=0.3, strength=2).wafers[0]) == ["screen_rate"]


def test_another_insertion_is_refused(model, wafer):
    with pytest.raises(InputError, match="insertion"):
        screen(model, Recipe(), replace(wafer, setup=replace(wafer.setup, insertion="WS2")))


@pytest.mark.parametrize("value", [np.nan, 3.4e38])
def test_a_wafer_of_nonsense_is_held_with_a_summary_that_json_can_carry(model, wafer, value):
    wafer.values[:] = value
    summary = screen(model, ALL_RULES, wafer).summary
    assert summary.status == "hold"
    assert WaferSummary.model_validate_json(summary.model_dump_json()) == summary


def test_a_real_sampled_wafer_is_held_only_until_the_recipe_declares_it(sample_data, tmp_path):
    training, (wafer,) = (read([sample_data / f"stdf/a530_wafer{number}.stdf.gz"]) for number in (2, 3))
    model = Model.load(train_quickly(training, tmp_path))
    result = screen(model, Recipe(), wafer)
    has_results = np.isfinite(wafer.values).any(axis=1)
    assert len(result.decision) == 1456
    assert np.array_equal(np.isfinite(result.scores.score), wafer.passed & has_results)
    assert not result.eligible[~has_results].any()
    assert causes(model, wafer) == ["unscored"]
    assert causes(model, wafer, sampled_testing="good") == causes(model, training[0], sampled_testing="good") == []


@pytest.mark.parametrize("reading", [0, 1])
def test_either_result_of_a_test_that_one_die_repeats_is_judged(model, wafer, reading):
    row, test = int(np.argmax(screen(model, Recipe(), wafer).decision == Decision.PASS)), model.tests[0]
    first = wafer.tests.index(test)
    repeated = wafer.with_tests([*wafer.tests, f"{test}#2"])
    repeated.values[row, -1] = wafer.values[row, first]
    repeated.values[row, (first, -1)[reading]] += 60 * np.nanstd(wafer.values[wafer.passed, first])
    result = screen(model, Recipe(), repeated)
    assert (result.decision[row], result.top_tests[row, 0], result.holds) == (Decision.SCREEN, 0, ())


def with_limits(wafer, test, **limits):
    return replace(wafer, specs={**wafer.specs, test: replace(wafer.specs[test], **limits)})


def test_wider_limits_hold_a_wafer_until_the_recipe_approves(model, wafer):
    test = next(test for test in model.tests if wafer.specs[test].low < wafer.specs[test].high)
    low, high = wafer.specs[test].low, wafer.specs[test].high
    for wider in (with_limits(wafer, test, high=2 * high - low), with_limits(wafer, test, low=np.nan)):
        result = screen(model, Recipe(), wider)
        assert result.summary.changes.widened == (test,) and "approved_widened" in result.holds[0].message
        assert causes(model, wider, approved_widened=[test]) == []
    reprobed = joined([AttemptLog.of(wider), AttemptLog.of(wafer.take(np.arange(1)))])
    assert causes(model, History.of(reprobed).latest) == ["program_change"]
    assert causes(model, with_limits(wafer, test, high=high - (high - low) / 100)) == []
    assert causes(model, with_limits(wafer, test, high=float(np.float32(high)), low=float(np.float32(low)))) == []
    assert causes(model, replace(wafer, specs={test: Spec(spec.unit) for test, spec in wafer.specs.items()})) == []


def test_a_new_program_revision_is_recorded_and_holds_nothing(model, wafer):
    revised = screen(model, Recipe(), replace(wafer, setup=replace(wafer.setup, revision="B")))
    assert (revised.summary.changes.program, revised.holds) == ("SIM_PROBE B", ())
    assert screen(model, Recipe(), wafer).summary.changes.program == ""
