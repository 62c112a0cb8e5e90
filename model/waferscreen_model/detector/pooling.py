"""Pools a die's residuals over single tests, test groups and the whole flow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from waferscreen_model.compiled import vector_kernel
from waferscreen_model.detector.evidence import Kind
from waferscreen_model.detector.tails import Tails, greatest_rarity, rarity, rarity_row
from waferscreen_model.wafer import Floats, Indices, Mask

CONTACT_WEIGHT = 0.5
"""What a contact test's squared deviation counts for, beside another test's."""

_RUN_TESTS = 8
_TAIL_DIES = 8000
_MOST_OF_ONE_TEST = 9.0  # in the mean over all tests, no rarity counts for more than three sigmas' worth
_MOST_IN_A_GROUP = 25.0  # and in a group for more than five: one test is not several
_HALF_WEIGHT_RARITY = 12.0  # a rarity well below this is most likely noise, and counts with its square
_HEALTHY_SHARE = 0.28  # a little more than a healthy test adds to its group, so that long groups are not favoured


@dataclass(frozen=True, eq=False)
class Groups:
    """The sets of tests that may move together: the test groups.

    A model of bundle format 1 also has overlapping runs of consecutive tests. They add nothing, so no new model does.
    """

    names: tuple[str, ...]
    group: Indices  # of each test
    weights: Floats  # of each test's squared deviation
    groups: sparse.csr_array  # (groups, tests) factors that give a sum of unit variance
    runs: sparse.csr_array
    own: Mask  # the tests that are not an earlier insertion's
    family: Indices  # of each test, if the model has any: its pin or block

    @classmethod
    def of(
        cls,
        group_names: Sequence[str],
        contact: Mask,
        with_runs: bool = False,
        own_tests: int | None = None,
        families: Sequence[str] = (),
    ) -> Self:
        number = {name: index for index, name in enumerate(dict.fromkeys(group_names))}
        group, tests = np.array([number[name] for name in group_names]), len(group_names)
        starts = range(0, max(tests - _RUN_TESTS // 2, 1), _RUN_TESTS // 2)
        runs = [np.arange(start, min(start + _RUN_TESTS, tests)) for start in starts if with_runs]
        members = [np.flatnonzero(group == index) for index in number.values()]
        weights = np.where(contact, CONTACT_WEIGHT, 1).astype(np.float32)
        own, family = np.arange(tests) < (own_tests or tests), np.unique(families, return_inverse=True)[1]
        return cls(tuple(number), group, weights, _sums(members, tests), _sums(runs, tests), own, family)

    @property
    def marginal_weights(self) -> Floats:
        """How far out a result was at an earlier insertion is for that one to judge, or a speck on a needle there
        would cost yield twice.
        """
        return np.asarray(self.weights * self.own)

    @property
    def contact(self) -> Mask:
        return self.weights < 1

    def weights_of(self, sums: sparse.csr_array) -> Floats:
        """The mean weight of each sum's tests."""
        return np.asarray(sums.power(2) @ self.weights, np.float32)


def _sums(members: Sequence[Indices], tests: int) -> sparse.csr_array:
    sizes, columns = (
        np.array([len(group) for group in members], np.intp),
        np.concatenate([np.empty(0, np.intp), *members]),
    )
    parts = (np.repeat(sizes**-0.5, sizes).astype(np.float32), columns, np.r_[0, np.cumsum(sizes)])
    return sparse.csr_array(parts, shape=(len(members), tests))


@dataclass(frozen=True, eq=False)
class Signals:
    """Matrices of (rows, dies). A marginal is a result by itself, and a residual is one given the die's others."""

    residuals: Floats
    marginals: Floats
    group_sums: Floats
    run_sums: Floats

    @classmethod
    def of(cls, residuals: Floats, marginals: Floats, groups: Groups) -> Self:
        return cls(residuals, marginals, groups.groups @ residuals, groups.runs @ residuals)

    def take(self, dies: Indices) -> Self:
        return type(self)(*(rows.take(dies, axis=1) for rows in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Pooling:
    """The tails of every row of the `Signals`."""

    residuals: Tails
    marginals: Tails
    group_sums: Tails
    run_sums: Tails

    @classmethod
    def fit(cls, signals: Signals, missing: Mask, dies: Indices) -> Self:
        chosen = dies[:: -(-len(dies) // _TAIL_DIES)]
        sample, gaps = signals.take(chosen), missing.take(chosen, axis=1)
        sample.residuals[gaps] = sample.marginals[gaps] = np.nan
        for sums in (sample.group_sums, sample.run_sums):
            sums[sums == 0] = np.nan  # the die has none of the group's tests
        return cls(*map(Tails.fit, vars(sample).values()))

    def evidence(self, signals: Signals, missing: Mask, groups: Groups) -> dict[Kind, Floats]:
        by_test = (self.residuals, groups.weights, groups.group)
        worst, mean, by_group = _pool(signals.residuals, missing, *by_test, len(groups.names))
        evidence = {
            Kind.TEST: worst,
            Kind.OUTLIER: greatest_rarity(signals.marginals, self.marginals, groups.marginal_weights),
            Kind.PROGRAM: by_group.max(axis=0),
            Kind.PROGRAM_SHIFT: greatest_rarity(signals.group_sums, self.group_sums, groups.weights_of(groups.groups)),
            Kind.RUN_SHIFT: greatest_rarity(signals.run_sums, self.run_sums, groups.weights_of(groups.runs)),
            Kind.OVERALL: mean,
        }
        if len(groups.family):
            by_test = (self.residuals, groups.weights, groups.family)
            evidence[Kind.FAMILY] = _pool(signals.residuals, missing, *by_test, groups.family.max() + 1)[2].max(axis=0)
        return evidence

    def worst_groups(self, residuals: Floats, missing: Mask, groups: Groups) -> dict[Kind, Indices]:
        """For the kinds that judge a whole test group, the group that gave each die its evidence."""
        by_group = _pool(residuals, missing, self.residuals, groups.weights, groups.group, len(groups.names))[2]
        shifts = rarity(groups.groups @ residuals, self.group_sums) * groups.weights_of(groups.groups)[:, None]
        return {Kind.PROGRAM: by_group.argmax(axis=0), Kind.PROGRAM_SHIFT: shifts.argmax(axis=0)}


@vector_kernel
def _pool(
    residuals: Floats, missing: Mask, tails: Tails, weights: Floats, group: Indices, groups: int
) -> tuple[Floats, Floats, Floats]:
    """Each die's greatest and mean rarity, and for each group about the log odds that a few of its tests are off."""
    dies = residuals.shape[1]
    worst, total, count = np.zeros(dies, np.float32), np.zeros(dies, np.float32), np.zeros(dies, np.float32)
    by_group, current = np.zeros((groups, dies), np.float32), np.empty(dies, np.float32)
    most, most_in_group = np.float32(_MOST_OF_ONE_TEST), np.float32(_MOST_IN_A_GROUP)
    for test in range(len(residuals)):
        rarity_row(residuals[test], tails, test, current)
        gaps, shares, weight = missing[test], by_group[group[test]], weights[test]
        for die in range(dies):
            counts = np.float32(0) if gaps[die] else weight
            value = current[die]
            worst[die] = value * counts if value * counts > worst[die] else worst[die]
            total[die] += counts * (value if value < most else most)
            count[die] += counts
        for die in range(dies):
            capped = current[die] if current[die] < most_in_group else most_in_group
            share = capped * capped / (capped + np.float32(_HALF_WEIGHT_RARITY)) - np.float32(_HEALTHY_SHARE)
            shares[die] += np.float32(0) if gaps[die] else share * weight
    for die in range(dies):
        total[die] /= max(count[die], np.float32(1))
    return worst, total, by_group
