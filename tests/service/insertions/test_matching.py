"""The wrong dies are never taken for the same."""

from dataclasses import replace

import numpy as np
import pytest

from tests.service.floor import packaged
from waferscreen.attempts.matching import find_misfit, match_dies

MOVES = {
    "": lambda x, y: (x, y),
    "shifted by 0 in x and -1 in y": lambda x, y: (x, y - 1),
    "shifted by 40 in x and 40 in y": lambda x, y: (x + 40, y + 40),
    "mirrored in y": lambda x, y: (x, 30 - y),
    "turned by 180 degrees": lambda x, y: (-x, -y),
}


@pytest.fixture(scope="module")
def hot(fab):
    return fab.lot("L7", wafers=2, seed=70, hot=True).wafers


def misfit(earlier, later, least=0.75):
    return find_misfit(earlier, later, match_dies(earlier, later, unique_part_ids=True), least)


@pytest.mark.parametrize("how", MOVES)
@pytest.mark.parametrize("program", ["the same", "another"])
def test_a_moved_map_is_named_even_if_no_test_has_the_same_name(cold, hot, how, program):
    later = hot[0] if program == "the same" else replace(hot[0], tests=tuple(f"h{name}" for name in hot[0].tests))
    x, y = MOVES[how](later.die_x, later.die_y)
    assert misfit(cold, replace(later, die_x=x, die_y=y)) == (how and f"its map is {how}")


def test_with_no_results_the_outline_shows_a_shift(cold, hot):
    assert misfit(cold.without_results(), hot[0]) == ""
    assert "shifted by 1 in x" in misfit(cold.without_results(), replace(hot[0], die_x=hot[0].die_x + 1))


def test_other_silicon_is_noticed_unless_the_recipe_believes_any_ids(cold, hot):
    assert "do not resemble" in misfit(cold, hot[1]) and misfit(cold, hot[1], least=0) == ""


def test_part_counters_that_were_declared_unique_are_noticed(cold, hot):
    shuffled = hot[0].take(np.random.default_rng(0).permutation(len(cold)))
    assert misfit(packaged(cold), packaged(hot[0])) == ""
    assert "do not resemble" in misfit(packaged(cold), packaged(shuffled))


@pytest.mark.parametrize("rows", [np.arange(150, 300), np.arange(100, 300), np.arange(3), np.arange(0)])
def test_pieces_that_overlap_little_or_not_at_all_are_no_misfit(cold, hot, rows):
    later = hot[0].take(rows) if len(rows) else replace(hot[0], passed=np.zeros(len(cold), bool))
    assert misfit(cold.take(np.arange(150)), later) == ""
