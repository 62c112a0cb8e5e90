"""How far out a recipe puts the rules' limits for each of a model's tests."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import translate

import numpy as np

from waferscreen.screening.recipe import Recipe
from waferscreen_model.errors import InputError
from waferscreen_model.rules.findings import Strictness
from waferscreen_model.rules.flags import Rule
from waferscreen_model.wafer import Doubles

_SIDES = {"low": slice(0, 1), "high": slice(1, 2), "both": slice(0, 2)}


def strictness_of(recipe: Recipe, tests: Sequence[str]) -> Strictness:
    """A rule in `test_rules` looks at the other tests only if it is also in `binding`. A later entry wins."""
    limits, by_test = recipe.limits, dict[Rule, Doubles]()
    usual = Strictness(
        limits.pat_sigmas, limits.nnr_sigmas, limits.gdbn_share, limits.yield_sigmas, limits.site_yield_gap
    )
    for chosen in recipe.test_rules:
        rule = Rule[chosen.rule.upper()]
        elsewhere = usual.sigmas(rule) if chosen.rule in recipe.binding else np.nan
        sigmas = by_test.setdefault(rule, np.full((2, len(tests)), elsewhere))
        sigmas[_SIDES[chosen.side], _matching(chosen.tests, tests)] = chosen.sigmas
    return replace(usual, by_test=by_test)


def folded(name: str) -> str:
    """A name as it reads on a page, where case and repeated spaces are easily lost."""
    return " ".join(name.casefold().split())


def _matching(pattern: str, tests: Sequence[str]) -> list[int]:
    """A rule that binds for no test would let dies ship unnoticed, so it is refused."""
    # Brackets and question marks are common in the names of tests, and stand for themselves.
    matches = re.compile(translate(re.sub(r"([\[?])", r"[\1]", folded(pattern)))).match
    if not (found := [place for place, test in enumerate(tests) if matches(folded(test))]):
        raise InputError(f"The model has no test like {pattern!r}; correct `test_rules` in the recipe.")
    return found
