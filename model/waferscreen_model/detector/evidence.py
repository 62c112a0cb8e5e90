"""Pools a die's residuals in several ways, since each way catches a different kind of defect."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np
from scipy import sparse

from waferscreen_model.compiled import vector_kernel
from waferscreen_model.detector.tails import Tails, greatest_rarity, rarity_row
from waferscreen_model.wafer import Floats, Indices, Mask

_RUN_TESTS = 8


class Kind(StrEnum):
    TEST = "test"
    OUTLIER = "outlier"
    PROGRAM = "program"
    PROGRAM_SHIFT = "program_shift"
    RUN_SHIFT = "run_shift"
    OVERALL = "overall"
    DIFFUSION = "diffusion"
    KNOWN_FAILURE = "known_failure"


REASONS = {
    Kind.TEST: "a test disagrees with the die's other tests",
    Kind.OUTLIER: "a test is far from the rest of the wafer",
    Kind.PROGRAM: "several tests of one program are off",
    Kind.PROGRAM_SHIFT: "a whole test program has moved",
    Kind.RUN_SHIFT: "consecutive tests have moved together",
    Kind.OVERALL: "many tests are slightly off",
    Kind.DIFFUSION: "the die as a whole is unlike healthy dies at its place",
    Kind.KNOWN_FAILURE: "resembles known failure",
}


@dataclass(frozen=True, eq=False)
class Groups:
    """The sets of tests that may move together: programs, and overlapping runs of consecutive tests."""

    names: tuple[str, ...]
    program: Indices  # of each test
    programs: sparse.csr_array  # (programs, tests) weights that give a sum of unit variance
    runs: sparse.csr_array

    @classmethod
    def of(cls, programs: Sequence[str]) -> Self:
        number = {name: index for index, name in enumerate(dict.fromkeys(programs))}
        program, tests = np.array([number[name] for name in programs]), len(programs)
        starts = range(0, max(tests - _RUN_TESTS // 2, 1), _RUN_TESTS // 2)
        runs = [np.arange(start, min(start + _RUN_TESTS, tests)) for start in starts]
        members = [np.flatnonzero(program == index) for index in number.values()]
        return cls(tuple(number), program, _sums(members, tests), _sums(runs, tests))


def _sums(members: Sequence[Indices], tests: int) -> sparse.csr_array:
    sizes = np.array([len(group) for group in members])
    parts = (np.repeat(sizes**-0.5, sizes).astype(np.float32), np.concatenate(members), np.r_[0, np.cumsum(sizes)])
    return sparse.csr_array(parts, shape=(len(members), tests))


@dataclass(frozen=True, eq=False)
class Signals:
    """Matrices of (rows, dies) whose every row has a tail of its own; or those tails."""

    residuals: Floats
    marginals: Floats
    program_sums: Floats
    run_sums: Floats

    @classmethod
    def of(cls, residuals: Floats, marginals: Floats, groups: Groups) -> Self:
        return cls(residuals, marginals, groups.programs @ residuals, groups.runs @ residuals)

    def take(self, dies: Indices) -> Self:
        return type(self)(*(rows.take(dies, axis=1) for rows in vars(self).values()))


def pool(signals: Signals, missing: Mask, tails: Signals, groups: Groups) -> dict[Kind, Floats]:
    """Each kind of evidence for each die, on a scale of its own."""
    worst, mean, programs = _pool(signals.residuals, missing, tails.residuals, groups.program, len(groups.names))
    return {
        Kind.TEST: worst,
        Kind.OUTLIER: greatest_rarity(signals.marginals, tails.marginals),
        Kind.PROGRAM: programs.max(axis=0),
        Kind.PROGRAM_SHIFT: greatest_rarity(signals.program_sums, tails.program_sums),
        Kind.RUN_SHIFT: greatest_rarity(signals.run_sums, tails.run_sums),
        Kind.OVERALL: mean,
    }


@vector_kernel
def program_share(rarity: np.float32) -> np.float32:
    """About the log odds that this test is one of a few in its program that are off. Capped: one is not a few."""
    capped = rarity if rarity < np.float32(25) else np.float32(25)
    return np.float32(capped * capped / (capped + np.float32(12)) - np.float32(0.28))


@vector_kernel
def _pool(
    residuals: Floats, missing: Mask, tails: Tails, program: Indices, programs: int
) -> tuple[Floats, Floats, Floats]:
    dies = residuals.shape[1]
    worst, total, count = np.zeros(dies, np.float32), np.zeros(dies, np.float32), np.zeros(dies, np.float32)
    by_program, current = np.zeros((programs, dies), np.float32), np.empty(dies, np.float32)
    for test in range(len(residuals)):
        rarity_row(residuals[test], tails[test], current)
        gaps, shares = missing[test], by_program[program[test]]
        for die in range(dies):
            present = np.float32(0) if gaps[die] else np.float32(1)
            value = current[die] * present
            worst[die] = value if value > worst[die] else worst[die]
            total[die] += value if value < np.float32(9) else np.float32(9)
            count[die] += present
        for die in range(dies):
            shares[die] += np.float32(0) if gaps[die] else program_share(current[die])
    return worst, (total / np.maximum(count, np.float32(1))).astype(np.float32), by_program
