"""Chooses the tests to learn from."""

from collections.abc import Mapping, Sequence

import numpy as np

from waferscreen_model.bundle.manifest import ChoiceOfTests
from waferscreen_model.errors import InputError
from waferscreen_model.insertion import origin
from waferscreen_model.scoring.alignment import plain_name
from waferscreen_model.wafer import Wafer

_MIN_RESULTS = 30
_MIN_SHARED_TESTS = 0.5


def all_tests(wafers: Sequence[Wafer]) -> tuple[str, ...]:
    """In flow order, as the wafer with the most tests has it."""
    widest = max(wafers, key=lambda wafer: len(wafer.tests))
    usual = {plain_name(name) for name in widest.tests}
    for wafer in wafers:
        if wafer.tests != widest.tests and len(usual & set(map(plain_name, wafer.tests))) < _MIN_SHARED_TESTS * len(
            wafer.tests
        ):
            raise InputError(f"{wafer.name} shares few tests with {widest.name.lower()}; train one product at a time.")
    others = (name for wafer in wafers if wafer.tests != widest.tests for name in wafer.tests)
    return (*widest.tests, *{plain_name(name): name for name in others if plain_name(name) not in usual}.values())


def leave_out(
    wafers: Sequence[Wafer], choice: ChoiceOfTests, max_missing_share: float, logged: Mapping[str, str]
) -> dict[str, str]:
    """The tests not to use, with the reason. The wafers all have the same tests, and `logged` is their bookkeeping."""
    tests, dies = wafers[0].tests, sum(map(len, wafers))
    results = sum(np.count_nonzero(~np.isnan(wafer.values), axis=0) for wafer in wafers)
    reasons = {}
    for name, count in zip(tests, np.asarray(results).tolist(), strict=True):
        if not choice.matches("only", name):
            reasons[name] = "not matched by --only"
        elif choice.matches("exclude", name):
            reasons[name] = "matched by --exclude"
        elif count < min(_MIN_RESULTS, dies):
            reasons[name] = f"only {count} results"
        elif choice.matches("keep", name):
            continue
        elif count < (1 - max_missing_share) * dies:
            reasons[name] = f"missing for {1 - count / dies:.0%} of the dies"
        elif name in logged:
            reasons[name] = f"bookkeeping: {logged[name]}"
    own = [name for name in tests if not origin(name, choice.after)[0]]
    if reasons.keys() >= set(own):
        raise InputError(f"None of the {len(own):,} tests is left to train on ({tests[0]}: {reasons[tests[0]]}).")
    return reasons
