"""From the wafers that were read to the dies and tests that a model learns from."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from waferscreen_model.bundle.manifest import ChoiceOfTests
from waferscreen_model.errors import InputError
from waferscreen_model.insertion import Origins, by_insertion, check_same_insertion, earlier_name, origin
from waferscreen_model.scoring.alignment import plain_name
from waferscreen_model.scoring.coverage import Coverage
from waferscreen_model.steps import steps_on_wafer, usual_steps
from waferscreen_model.training.selection import all_tests, leave_out
from waferscreen_model.wafer import Floats, Indices, Mask, Setup, Wafer

_STEP_WAFERS = 5


@dataclass(frozen=True, eq=False)
class Dataset:
    wafers: list[Wafer]
    """Only training dies, in scoring order, with exactly `tests`."""
    tests: tuple[str, ...]
    left_out: dict[str, str]
    units: dict[str, str]
    setup: Setup
    coverage: Coverage
    steps: Floats
    contact: Mask
    origins: Origins
    dies_sampled: int
    """Before incomplete dies and gross outliers were taken out."""
    gross_dies: int = 0
    gross_tests: Counter[str] = field(default_factory=Counter)

    @property
    def dies(self) -> int:
        return sum(map(len, self.wafers))

    @property
    def wafer_of_die(self) -> Indices:
        return np.repeat(np.arange(len(self.wafers)), [len(wafer) for wafer in self.wafers])

    def by_wafer(self, dies: Indices) -> list[Indices]:
        """The given dies, which are in order, split by wafer."""
        return np.split(dies, np.flatnonzero(np.diff(self.wafer_of_die[dies])) + 1)

    def keeping(self, chosen: Callable[[Wafer], Mask]) -> Self:
        pairs = ((wafer, chosen(wafer)) for wafer in self.wafers)
        return replace(self, wafers=[wafer if dies.all() else wafer.take(dies) for wafer, dies in pairs if dies.any()])


def prepare(
    sampled: Sequence[Wafer],
    choice: ChoiceOfTests,
    max_missing_share: float,
    find_bookkeeping: Callable[[Sequence[Wafer]], Mapping[str, str]],
) -> Dataset:
    setup, after = _common_setup(sampled), choice.after
    names = sorted(all_tests(sampled), key=lambda test: origin(test, after)[0])
    if lacking := sorted(set(after) - {origin(test, after)[0] for test in names}):
        raise InputError(f"None of the training dies has results at {lacking[0]}.")
    wafers = [conform(wafer, names) for wafer in sampled]
    logged = {
        earlier_name(parts[0][0], test): kind
        for parts in zip(*(by_insertion(wafer, after) for wafer in wafers), strict=True)
        for test, kind in find_bookkeeping([part for _, part in parts]).items()
    }
    left_out = leave_out(wafers, choice, max_missing_share, logged)
    tests = tuple(name for name in names if name not in left_out)
    wafers = [wafer.with_tests(tests) for wafer in wafers]
    units = {name: unit for name in tests if (unit := _agreed_unit(wafers, name))}
    steps = usual_steps(steps_on_wafer(wafer.values) for wafer in sorted(wafers, key=len)[-_STEP_WAFERS:])
    no_contact, dies = np.zeros(len(tests), np.bool_), sum(map(len, wafers))
    return Dataset(
        wafers, tests, left_out, units, setup, Coverage.fit(wafers), steps, no_contact, Origins.of(tests, after), dies
    )


def conform(wafer: Wafer, tests: Sequence[str]) -> Wafer:
    """The wafer with exactly `tests`, whatever its own letter case."""
    if wafer.tests == tuple(tests):
        return wafer.with_tests(tests)
    columns = {plain_name(name): column for column, name in enumerate(wafer.tests)}
    exact = {name: column for column, name in enumerate(wafer.tests)}
    return wafer.with_tests(tests, [exact.get(name, columns.get(plain_name(name), -1)) for name in tests])


def _agreed_unit(wafers: Sequence[Wafer], test: str) -> str:
    units = {spec.unit.casefold(): spec.unit for wafer in wafers if (spec := wafer.specs.get(test)) and spec.unit}
    if len(units) > 1:
        raise InputError(f"Test {test} comes in {' and '.join(units.values())}; train on one program revision.")
    return next(iter(units.values()), "")


def _common_setup(wafers: Sequence[Wafer]) -> Setup:
    """What most wafers say, field by field. A wafer that the model would then refuse to score is refused now."""
    common: dict[str, Any] = {}
    for part in fields(Setup):
        if said := Counter(value for wafer in wafers if (value := getattr(wafer.setup, part.name))):
            common[part.name] = said.most_common(1)[0][0]
    for wafer in wafers:
        check_same_insertion(Setup(**common), wafer.setup, wafer.name)
    return Setup(**common)
