"""Latent defects: changes of a few times a test's own noise, far inside its spec limits."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from waferscreen_model.simulate.flow import Flow, Shape
from waferscreen_model.simulate.layout import Layout
from waferscreen_model.simulate.process import Factors, towards_hollow
from waferscreen_model.wafer import Doubles, Floats, Indices

DefectKind = Literal[
    "single", "group", "program", "diffuse", "misplaced", "splice", "recurring", "off_manifold", "drift", "block"
]
DEFAULT_KINDS: tuple[DefectKind, ...] = ("single", "group", "program", "diffuse", "misplaced", "splice")

_GROUP_TESTS = 6
_DRIFTING_TESTS, _BLOCK_TESTS = 3, 4


@dataclass(frozen=True)
class Defect:
    lot_key: str
    wf_key: str
    row: int
    die_x: int
    die_y: int
    kind: DefectKind
    culprit: str
    """The program whose tests were changed; blank where they were of several."""


@dataclass(frozen=True, eq=False)
class Change:
    tests: Indices
    step: Doubles
    """Added to the levels of `tests`."""
    culprit: str = ""


def draw_group(flow: Flow, program: int, noises: float, rng: np.random.Generator) -> Change:
    """A few tests of a program, each moved either way by about `noises` times its noise."""
    tests = rng.permutation(flow.measured_in(program))[:_GROUP_TESTS]
    size = noises * rng.uniform(0.7, 1.3, len(tests)) * rng.choice([-1, 1], len(tests))
    return Change(tests, size * flow.noise[tests], flow.programs[program])


@dataclass(frozen=True, eq=False)
class Planter:
    """Plants defects in one wafer's levels."""

    flow: Flow
    layout: Layout
    signature: Change
    factors: Factors
    level: Floats
    rng: np.random.Generator

    def plant(self, kind: DefectKind, row: int, strength: float, hot: bool) -> str:
        """Change one die, and return the culprit. A drift is not there yet at the first insertion."""
        change = self._draw(kind, row)
        self.level[change.tests, row] += strength * change.step * (hot or kind != "drift")
        return change.culprit

    def _draw(self, kind: DefectKind, row: int) -> Change:
        flow, rng, spatial = self.flow, self.rng, self.factors.spatial
        program = int(rng.integers(len(flow.programs)))
        tests, culprit, every = flow.measured_in(program), flow.programs[program], np.arange(len(flow.names))
        match kind:
            case "single":
                test = rng.choice(tests, 1)
                return Change(test, rng.choice([-1, 1]) * rng.uniform(4, 7) * flow.noise[test], culprit)
            case "group":
                return draw_group(flow, program, 3.0, rng)
            case "program":
                return Change(tests, rng.uniform(2, 3.5) * flow.noise[tests], culprit)
            case "diffuse":
                return Change(every, rng.normal(0, rng.uniform(0.6, 1.0) * flow.noise))
            case "misplaced":
                return Change(every, flow.loadings @ (spatial[:, self.layout.opposite(row)] - spatial[:, row]))
            case "splice":
                donor = (row + rng.integers(1, max(2, self.level.shape[1]))) % self.level.shape[1]
                return Change(tests, (self.level[tests, donor] - self.level[tests, row]).astype(float), culprit)
            case "recurring":
                return Change(self.signature.tests, self.signature.step * rng.uniform(0.7, 1.3), self.signature.culprit)
            case "block":  # The tests that have the same place in their programs.
                alike = (flow.place == flow.place[rng.choice(tests)]) & (flow.shape < Shape.DERIVED)
                tests = rng.permutation(np.flatnonzero(alike))[:_BLOCK_TESTS]
                return Change(tests, rng.choice([-1, 1], len(tests)) * rng.uniform(2, 4) * flow.noise[tests])
            case "drift":  # Too small to see among the dies, but large beside what a die changes between insertions.
                tests = rng.permutation(tests)[:_DRIFTING_TESTS]
                return Change(
                    tests, rng.choice([-1, 1]) * rng.uniform(1.0, 1.8, len(tests)) * flow.noise[tests], culprit
                )
            case "off_manifold":
                return Change(every, flow.loadings @ towards_hollow(self.factors.own[:, row]))
