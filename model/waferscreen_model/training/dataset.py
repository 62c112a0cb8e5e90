"""From the wafers that were read to the dies and tests that a model learns from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from waferscreen_model.detector.normalize import MIN_WAFER_DIES
from waferscreen_model.errors import InputError
from waferscreen_model.scoring.alignment import plain_name
from waferscreen_model.scoring.coverage import CORE_SHARE, Coverage, count_gaps
from waferscreen_model.training.presets import Preset
from waferscreen_model.training.sampling import Sample
from waferscreen_model.training.selection import TestChoice, all_tests, leave_out
from waferscreen_model.wafer import Indices, Setup, Wafer

_ORDINARY_SHARE = 0.998
_MAX_ALLOWED_GAP_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Dataset:
    wafers: list[Wafer]
    """Only training dies, in scoring order, with exactly `tests`."""
    tests: tuple[str, ...]
    left_out: dict[str, str]
    units: dict[str, str]
    setup: Setup
    coverage: Coverage
    dies_incomplete: int

    @property
    def dies(self) -> int:
        return sum(map(len, self.wafers))

    @property
    def wafer_of_die(self) -> Indices:
        return np.repeat(np.arange(len(self.wafers)), [len(wafer) for wafer in self.wafers])


def prepare(sample: Sample, choice: TestChoice, preset: Preset) -> Dataset:
    names = all_tests(sample.wafers)
    wafers = [conform(wafer, names) for wafer in sample.wafers]
    left_out = leave_out(wafers, choice, preset)
    tests = tuple(name for name in names if name not in left_out)
    wafers = [wafer.with_tests(tests) for wafer in wafers]
    coverage = _fit_coverage(wafers)
    usable = [_usable(wafer, coverage, preset) for wafer in wafers]
    incomplete = sum(map(len, wafers)) - sum(map(len, usable))
    units = {name: unit for name in tests if (unit := _agreed_unit(wafers, name))}
    return Dataset(list(filter(len, usable)), tests, left_out, units, _common_setup(wafers), coverage, incomplete)


def conform(wafer: Wafer, tests: Sequence[str]) -> Wafer:
    """The wafer with exactly `tests`, whatever its own letter case."""
    if wafer.tests == tuple(tests):
        return wafer.with_tests(tests)
    columns = {plain_name(name): column for column, name in enumerate(wafer.tests)}
    exact = {name: column for column, name in enumerate(wafer.tests)}
    return wafer.with_tests(tests, [exact.get(name, columns.get(plain_name(name), -1)) for name in tests])


def _fit_coverage(wafers: Sequence[Wafer]) -> Coverage:
    presence = np.asarray(sum((~np.isnan(wafer.values)).sum(axis=0) for wafer in wafers)) / sum(map(len, wafers))
    core = presence >= CORE_SHARE
    gaps = np.concatenate([count_gaps(wafer.values.T, core) for wafer in wafers])
    ordinary = np.quantile(gaps, _ORDINARY_SHARE, method="lower")
    return Coverage(presence, np.asarray(min(ordinary, _MAX_ALLOWED_GAP_SHARE * core.sum()), np.int32))


def _usable(wafer: Wafer, coverage: Coverage, preset: Preset) -> Wafer:
    if preset.as_published:  # complete cases only, on wafers that have a mean and a spread of their own
        complete = ~np.isnan(wafer.values).any(axis=1)
        usable = complete & (complete.sum() >= MIN_WAFER_DIES)
    else:
        usable = coverage.objections(wafer) == ""
    return wafer if usable.all() else wafer.take(usable)


def _agreed_unit(wafers: Sequence[Wafer], test: str) -> str:
    units = {spec.unit.casefold(): spec.unit for wafer in wafers if (spec := wafer.specs.get(test)) and spec.unit}
    if len(units) > 1:
        raise InputError(f"Test {test} comes in {' and '.join(units.values())}; train on one program revision.")
    return next(iter(units.values()), "")


def _common_setup(wafers: Sequence[Wafer]) -> Setup:
    """What most wafers say, field by field. Wafers of different insertions are two products."""
    common: dict[str, Any] = {}
    for field in fields(Setup):
        said = Counter(value for wafer in wafers if (value := getattr(wafer.setup, field.name)))
        if field.name == "insertion" and len({value.casefold() for value in said}) > 1:
            raise InputError(f"The wafers come from insertions {' and '.join(said)}; train a model for each.")
        if said:
            common[field.name] = said.most_common(1)[0][0]
    return Setup(**common)
