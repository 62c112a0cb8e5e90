"""What a model says about a wafer and about one die."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from waferscreen_model.scoring.changes import Change
from waferscreen_model.wafer import Doubles, Floats, Ints, Texts

TOP_TESTS = 5


class Decision(IntEnum):
    PASS = 0
    SCREEN = 1
    FAIL = 2
    UNSCORED = 3

    @property
    def label(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class ProgramChanges:
    """How a wafer's tests differ from those that the model was trained on."""

    added: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    renamed: dict[str, str] = field(default_factory=dict)
    """The wafer's name for a test, to the model's."""
    rescaled: dict[str, float] = field(default_factory=dict)
    """The model's name for a test, to the factor that brought it into the model's unit."""
    widened: tuple[str, ...] = ()
    """The tests whose specification limits are wider than on any training wafer, or gone."""
    program: str = ""
    """The test program's name and revision, if they are not those of training."""


@dataclass(frozen=True)
class Approvals:
    """The changes of the test program that an engineer has accepted."""

    aliases: Mapping[str, str] = field(default_factory=dict)
    """A wafer's name for a test, to the model's."""
    dropped: tuple[str, ...] = ()


NO_APPROVALS = Approvals()


@dataclass(frozen=True, eq=False)
class WaferScores:
    """One row for each die, in the wafer's order."""

    decision: NDArray[np.int8]
    score: Doubles
    """Higher is more anomalous; NaN for `fail` and `unscored`, like `p_value`."""
    p_value: Doubles
    reason: Texts
    """Blank unless the die is `screen` or `unscored`."""
    top_tests: Ints
    """(dies, TOP_TESTS) indices into the model's tests, worst first; -1 where no further test stands out."""
    top_measured: Floats
    top_expected: Floats
    """(dies, TOP_TESTS), in the unit that the model was trained in."""
    threshold: float
    target_yield: float
    changes: ProgramChanges
    used_reference: bool
    """The wafer was too small to be centred on itself, so the training wafers' centre stood in."""


@dataclass(frozen=True, eq=False)
class Explanation:
    """Why one die scored as it did. The arrays follow the model's tests and are NaN where the die has no result."""

    score: float
    p_value: float
    evidence: dict[str, float]
    """Each kind of evidence as -ln of the share of healthy dies that show as much of it."""
    measured: Floats
    expected: Floats
    deviation: Floats
    """Signed, in the sigmas of a normal variable that is as rare."""
    programs: dict[str, float]
    """Mean squared deviation by test group, in flow order; about 1 for a healthy die."""
    changes: list[Change]
    """Since the earlier insertions that the model reads."""


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """A die after the reverse diffusion: equations 14 to 17 of Diffuse to Detect."""

    measured: Floats
    reconstructed: Floats
    residual: Floats
    """Squared, on the normalized scale, so that tests can be compared."""
    programs: dict[str, float]
