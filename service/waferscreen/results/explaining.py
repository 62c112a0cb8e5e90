"""Why a stored die scored as it did, worked out again from its measurements, model and recipe."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from waferscreen.access.callers import Caller
from waferscreen.errors import ConflictError
from waferscreen.records import Record
from waferscreen.results.test_names import the_test
from waferscreen.results.wafers import WaferState, get_state, joined_wafer
from waferscreen.runtime.service import Service
from waferscreen_model.insertion import origin
from waferscreen_model.scoring.changes import Change
from waferscreen_model.scoring.model import Examined, Model
from waferscreen_model.scoring.results import Approvals
from waferscreen_model.wafer import Floats, Spec, Wafer

Numbers = list[float | None]


class ModelTests(Record):
    """The lists here and in the records below run over the model's tests, in flow order."""

    tests: list[str]
    units: list[str]
    programs: list[str]


class _ByTest(ModelTests):
    revision: int
    model_version: str
    measured: Numbers
    profile: dict[str, float]
    """By test program: the mean squared deviation, or the mean residual of a reconstruction."""


class DieExplanation(_ByTest):
    score: float
    p_value: float
    threshold: float
    evidence: dict[str, float]
    expected: Numbers
    deviation: Numbers
    """Signed sigmas."""
    percentile: Numbers
    """The die's place among the wafer's tester-passed dies, from 0 to 100."""
    changes: list[Change]
    """Since the earlier insertions that the model reads."""


class DieReconstruction(_ByTest):
    reconstructed: Numbers
    residual: Numbers


class TestValues(Record):
    test: str
    unit: str
    low: float | None
    high: float | None
    values: Numbers
    """One for each die row."""


@dataclass(frozen=True, eq=False)
class Inspection:
    service: Service
    state: WaferState
    model: Model
    caller: Caller

    @cached_property
    def wafer(self) -> Wafer:
        return joined_wafer(self.service, self.state.revision, self.model.manifest.options.after)

    @cached_property
    def examined(self) -> Examined:
        revision = self.state.revision
        key = (revision.wafer_id, revision.number, revision.created_at)
        return self.service.recent.get(key, lambda: self.model.examine(self.wafer, self.approvals))

    @property
    def approvals(self) -> Approvals:
        return self.state.revision.recipe.recipe.approvals

    def may_see(self, name: str) -> bool:
        """Whether the test or test group is of a product that the caller's key is for."""
        product = origin(name, self.model.manifest.options.after)[0]
        return not product or self.caller.covers(product)

    def visible(self, by_test: NDArray[np.floating[Any]]) -> Floats:
        return np.where(list(map(self.may_see, self.model.tests)), by_test, np.nan)

    def common_fields(self) -> dict[str, Any]:
        revision = self.state.revision
        return {**dict(_tests_of(self.model)), "revision": revision.number, "model_version": revision.model.version}

    def scored_die(self, row: int) -> int:
        """The die's place in `wafer`, which lacks the withdrawn rows."""
        self.state.check_row(row)
        results = self.state.revision.results
        if not results["score"][row].is_valid:
            raise ConflictError(f"The die's decision is `{results['decision'][row]}`, so it has no score to explain.")
        return int(self.state.revision.standing.searchsorted(row))


@contextmanager
def inspect(service: Service, caller: Caller, wafer_id: int, revision: int | None = None) -> Iterator[Inspection]:
    """A revision with its measurements and its model, within the bound on how many are in memory."""
    state = get_state(service, caller, wafer_id, revision)
    with service.admission.inspection():
        yield Inspection(service, state, service.bundles.load(state.revision.model), caller)


def explain_die(
    service: Service, caller: Caller, wafer_id: int, row: int, revision: int | None = None
) -> DieExplanation:
    with inspect(service, caller, wafer_id, revision) as stored:
        die = stored.scored_die(row)
        found = stored.model.explain(stored.examined, die)
        percentile = _percentile(stored.examined.wafer, die)
    return DieExplanation(
        **stored.common_fields(),
        score=found.score,
        p_value=found.p_value,
        threshold=stored.state.revision.summary.threshold,
        evidence=found.evidence,
        profile={name: value for name, value in found.programs.items() if stored.may_see(name)},
        measured=numbers(stored.visible(found.measured)),
        expected=numbers(stored.visible(found.expected)),
        deviation=numbers(stored.visible(found.deviation)),
        percentile=numbers(stored.visible(percentile)),
        changes=[change for change in found.changes if caller.covers(change.product)],
    )


def reconstruct_die(
    service: Service, caller: Caller, wafer_id: int, row: int, revision: int | None = None
) -> DieReconstruction:
    with inspect(service, caller, wafer_id, revision) as stored:
        die = stored.scored_die(row)
        found = stored.model.reconstruct(stored.examined, die)
    return DieReconstruction(
        **stored.common_fields(),
        profile={name: value for name, value in found.programs.items() if stored.may_see(name)},
        measured=numbers(stored.visible(found.measured)),
        reconstructed=numbers(stored.visible(found.reconstructed)),
        residual=numbers(stored.visible(found.residual)),
    )


def list_tests(service: Service, caller: Caller, wafer_id: int) -> ModelTests:
    return _tests_of(service.bundles.load(get_state(service, caller, wafer_id).revision.model))


def values_of_test(
    service: Service, caller: Caller, wafer_id: int, test: str, revision: int | None = None
) -> TestValues:
    """A test of the model's comes under the model's name and unit; any other as it was logged."""
    with inspect(service, caller, wafer_id, revision) as stored:
        test = the_test(test, list(dict.fromkeys([*stored.model.tests, *stored.wafer.tests])))
        wafer = stored.model.align(stored.wafer, stored.approvals).wafer if test in stored.model.tests else stored.wafer
        caller.require("read results", origin(test, stored.model.manifest.options.after)[0] or None)
        spec = wafer.specs.get(test, Spec())
        low, high = numbers(np.array([spec.low, spec.high]))
        values = numbers(stored.state.revision.by_row(wafer.values[:, wafer.tests.index(test)], np.nan))
    return TestValues(test=test, unit=spec.unit, low=low, high=high, values=values)


def _tests_of(model: Model) -> ModelTests:
    units = [model.manifest.units.get(test, "") for test in model.tests]
    return ModelTests(tests=list(model.tests), units=units, programs=list(model.manifest.programs))


def _percentile(wafer: Wafer, row: int) -> NDArray[np.float64]:
    """Ties count half, so that a die on a constant test sits at 50."""
    own, passed = wafer.values[row], wafer.passed[:, None]
    below, at_most, measured = (
        (mask & passed).sum(0, np.int32) for mask in (wafer.values < own, wafer.values <= own, ~np.isnan(wafer.values))
    )
    return np.where(np.isnan(own), np.nan, 50 * (below + at_most) / np.maximum(measured, 1))


def numbers(values: NDArray[np.floating[Any]]) -> Numbers:
    """By way of text, so that a float32 0.1 stays 0.1."""
    listed: Numbers = pa.array(values, mask=~np.isfinite(values)).cast(pa.string()).cast(pa.float64()).to_pylist()
    return listed
