"""Nothing that the detector fits to a wafer goes unseen."""

from dataclasses import replace

import numpy as np
import pytest

from waferscreen.screening.recipe import Recipe
from waferscreen.screening.screen import screen
from waferscreen_model.rules.regions import RegionReference, count_far
from waferscreen_model.scoring.model import Model


@pytest.fixture(scope="module")
def model(bundle):
    return Model.load(bundle)


@pytest.fixture
def wafer(fab):
    return fab.lot("NEW", wafers=1, seed=7).wafers[0]


def fine_tests(wafer):
    return [test for test, column in enumerate(wafer.values.T) if len(np.unique(column)) > 250][::3]


def moved(wafer, test, sigmas):
    values = wafer.values.copy(order="F")
    values[:, test] += sigmas * values[wafer.passed, test].std()
    return replace(wafer, values=values)


def messages(model, wafer, cause, **recipe):
    return " ".join(hold.message for hold in screen(model, Recipe(**recipe), wafer).holds if hold.cause == cause)


def radius(wafer):
    distance = np.hypot(wafer.die_x - wafer.die_x.mean(), wafer.die_y - wafer.die_y.mean())
    return distance / distance.max()


PATTERNS = {
    "at the rim": lambda wafer: 8 * (radius(wafer) > 0.85),
    "in a ring": lambda wafer: 8 * (np.abs(radius(wafer) - 0.6) < 0.1),
    "at the centre": lambda wafer: 8 * (radius(wafer) < 0.4),
    "on site 2": lambda wafer: 8 * (wafer.site == 2),
    "on the side of high y": lambda wafer: 8 * (wafer.die_y > np.quantile(wafer.die_y, 0.67)),
    "scattered": lambda wafer: 8 * (np.random.default_rng(0).random(len(wafer)) < 1 / 3),
    "on the side of high x": lambda wafer: 100 * (wafer.die_x - wafer.die_x.mean()) / np.ptp(wafer.die_x),
}


@pytest.mark.parametrize("where", PATTERNS)
def test_dies_that_moved_together_are_screened_or_held_with_the_test_and_place_named(model, wafer, where):
    sigmas, named = PATTERNS[where](wafer), []
    for test in fine_tests(wafer):
        result = screen(model, Recipe(target_yield=0.998), moved(wafer, test, sigmas))
        assert result.holds or result.eligible[wafer.passed & (np.abs(sigmas) >= 8)].mean() < 0.3
        named += [where in hold.message for hold in result.holds if wafer.tests[test] in hold.message]
    assert any(named)


def test_a_scattered_third_that_moved_is_not_taken_for_noise_on_a_test_with_coarse_steps(wafer):
    rng, rows = np.random.default_rng(0), np.arange(len(wafer))
    steps = np.round(rng.normal(0, 1.5, len(wafer))) + 12 * (rng.random(len(wafer)) < 1 / 3)
    table, reference = (steps - np.median(steps)).astype(np.float32)[:, None], RegionReference(np.zeros((2, 1)))
    (found,) = reference.moved(wafer, rows, table, sigma=np.array([0.75]), step=np.ones(1))
    assert (found.where, found.is_tail) == ("scattered over the wafer", False)
    noise = rng.normal(0, 5, table.shape).astype(np.float32)
    assert not reference.moved(wafer, rows, noise, sigma=np.array([0.75]), step=np.ones(1))


def test_one_steady_test_that_moved_five_sigmas_holds_the_wafer_unless_the_recipe_allows(model, wafer):
    for test in fine_tests(wafer):
        assert wafer.tests[test] in messages(model, moved(wafer, test, 5), "shifted")
    assert not messages(model, moved(wafer, test, 5), "shifted", limits={"shift_sigmas": 20})


def test_a_site_with_half_the_yield_holds_the_wafer(model, wafer):
    assert not messages(model, wafer, "site_yield")
    wafer.passed[np.flatnonzero(wafer.site == 1)[::2]] = False
    assert "on site 1 and 9" in messages(model, wafer, "site_yield")


def test_a_tester_that_repeats_one_dies_results_holds_the_wafer(model, wafer):
    rows = np.flatnonzero(wafer.passed)
    wafer.values[rows[50:62]] = wafer.values[rows[49]]
    assert "12 dies repeat" in messages(model, wafer, "stuck")


def test_one_stuck_instrument_holds_the_wafer(model, wafer):
    test = fine_tests(wafer)[2]
    wafer.values[:, test] = np.median(wafer.values[:, test])
    assert wafer.tests[test] in messages(model, wafer, "stuck")


def test_a_wafer_that_screens_too_many_at_95_percent_is_held_at_any_yield(model, fab):
    wafer = fab.lot("BAD", wafers=1, seed=3, defect_rate=0.35, kinds=["single", "group"], strength=1.3).wafers[0]
    assert messages(model, wafer, "screen_rate")
    assert messages(model, wafer, "screen_rate", target_yield=0.998, limits={"screen_factor": 3})


def test_a_wafer_with_no_results_never_ships_under_sampled_testing(model, wafer):
    wafer.values[wafer.passed] = np.nan
    result = screen(model, Recipe(sampled_testing="good"), wafer)
    assert "None of them has any result" in result.holds[0].message
    assert not result.eligible.any()


def test_far_dies_are_counted_as_numpy_counts_them():
    table, limit = np.random.default_rng(0).choice(np.float32([np.nan, -3, -1, 1, 3]), (99, 3)), np.float32([0, 2, 4])
    np.testing.assert_array_equal(count_far(table, limit), [(table > limit).sum(0), (table < -limit).sum(0)])
