"""Lots of one simulated product."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from waferscreen_model.errors import InputError
from waferscreen_model.simulate.defects import DEFAULT_KINDS, Defect, DefectKind, Planter, draw_group
from waferscreen_model.simulate.flow import SPEC_LEVEL, Flow
from waferscreen_model.simulate.layout import Layout
from waferscreen_model.simulate.process import Process
from waferscreen_model.wafer import Doubles, Floats, Indices, Mask, Setup, Wafer

# In sigmas of a wafer. The process moves whole factors; the tester's calibration moves each test by itself.
_LOT_PROCESS, _LOT_TESTER = 0.4, 0.1
_WAFER_PROCESS, _WAFER_TESTER = 0.25, 0.05
_FAIL_BINS = 8
_SETUP = Setup("SIM", "SIM_PROBE", "A", "WS1", "25", "down", "right", "down", 5.0, 5.0)
_HOT_SETUP = replace(_SETUP, insertion="WS2", temperature="125")
_HOT_OFFSET = 1.5
# The part of a test's noise that is drawn anew at the second insertion. The rest is the die's own mismatch.
_HOT_NOISE = (0.15, 0.5)


@dataclass(frozen=True)
class Lot:
    wafers: list[Wafer]
    defects: list[Defect]


class Fab:
    """One product, whose structure is fixed by `seed`.

    A `curved` product's dies lie on a ring and in two modes. Without `located`, parts have ids and no coordinates.
    """

    def __init__(
        self,
        tests: int = 200,
        dies: int = 600,
        seed: int = 0,
        *,
        sites: int = 4,
        curved: bool = False,
        located: bool = True,
    ) -> None:
        if min(tests, dies, sites) < 1:
            raise InputError("A simulated product needs at least one test, one die and one site.")
        rng = np.random.default_rng(seed)
        self.tests, self.dies, self.seed, self.curved, self.located = tests, dies, seed, curved, located
        self._flow = Flow(tests, sites, rng)
        self._layout = Layout.disc(dies, sites)
        self._process = Process(self._layout, self._flow.loadings.shape[1], curved, rng)
        self._signature = draw_group(self._flow, int(rng.integers(len(self._flow.programs))), 1.8, rng)
        self._shift_order = rng.permutation(tests)
        self._hot_offset, self._hot_gain = rng.normal(0, _HOT_OFFSET, (tests, 1)), rng.uniform(0.7, 1.3, (tests, 1))
        self._hot_noise = rng.uniform(*_HOT_NOISE, (tests, 1)) * self._flow.noise[:, None]
        self.names, self.specs = self._flow.names, self._flow.specs

    def lot(
        self,
        lot_key: str,
        wafers: int = 5,
        seed: int = 1,
        *,
        defect_rate: float = 0.0,
        kinds: Sequence[DefectKind] | None = None,
        strength: float = 1.0,
        fail_rate: float = 0.04,
        gap_rate: float = 0.0,
        shift_share: float = 0.0,
        shift_sigmas: float = 1.0,
        hot: bool = False,
    ) -> Lot:
        """Make a lot, which depends on its key and `seed`.

        `defect_rate` of the passing dies get one of `kinds` each, in turn, scaled by `strength`. `gap_rate` of the
        results are missing. `shift_share` of the tests, the same ones in every lot, rise by `shift_sigmas` of a wafer.
        With `hot` it is the same dies at their second insertion, where the tester fails others.
        """
        kinds = self._checked(kinds or DEFAULT_KINDS)
        lot_rng = np.random.default_rng([self.seed, seed, zlib.crc32(lot_key.encode())])
        lot_offset = self._draw_offset(_LOT_PROCESS, _LOT_TESTER, lot_rng)
        shifted = self._shift_order[: round(shift_share * self.tests)]
        lot = Lot([], [])
        for number, rng in enumerate(lot_rng.spawn(wafers), 1):
            wf_key, failed = f"{number:02d}", self._layout.draw_fails(fail_rate, rng)
            planter = self._draw_healthy(lot_offset, rng)
            rows = np.flatnonzero((rng.random(self.dies) < defect_rate) & ~failed)
            planted = [(int(row), kinds[turn % len(kinds)]) for turn, row in enumerate(rows, len(lot.defects))]
            culprits = [planter.plant(kind, row, strength, hot) for row, kind in planted]
            level = planter.level
            if hot:
                rng = rng.spawn(1)[0]
                self._heat(level, rng)
                failed = self._layout.draw_fails(fail_rate, rng)
                failed[rows] = False
            self._flow.derive(level, rng)
            np.clip(level, -0.9 * SPEC_LEVEL, 0.9 * SPEC_LEVEL, out=level)
            level[shifted] += shift_sigmas * level[shifted].std(axis=1, keepdims=True)
            bins = self._fail(level, failed, rng)
            wafer = self._record(lot_key, wf_key, _with_gaps(self._flow.to_results(level), gap_rate, rng), bins)
            lot.wafers.append(replace(wafer, setup=_HOT_SETUP) if hot else wafer)
            lot.defects.extend(
                Defect(lot_key, wf_key, row, int(wafer.die_x[row]), int(wafer.die_y[row]), kind, culprit)
                for (row, kind), culprit in zip(planted, culprits, strict=True)
            )
        return lot

    def _checked(self, kinds: Sequence[DefectKind]) -> Sequence[DefectKind]:
        if unknown := set(kinds) - set(get_args(DefectKind)):
            raise InputError(f"No such defect kind: {min(unknown)}. Use {', '.join(get_args(DefectKind))}.")
        if "off_manifold" in kinds and not self.curved:
            raise InputError("Defects of kind off_manifold need a curved product.")
        return kinds

    def _draw_offset(self, process: float, tester: float, rng: np.random.Generator) -> Doubles:
        loadings = self._flow.loadings
        return np.asarray(loadings @ rng.normal(0, process, loadings.shape[1]) + rng.normal(0, tester, self.tests))

    def _draw_healthy(self, lot_offset: Doubles, rng: np.random.Generator) -> Planter:
        factors = self._process.draw(rng)
        level = self._flow.draw_levels(factors.spatial + factors.own, self._layout.site, rng)
        level += (lot_offset + self._draw_offset(_WAFER_PROCESS, _WAFER_TESTER, rng)).astype(np.float32)[:, None]
        # Defects draw from a stream of their own, so the healthy dies are the same with and without them.
        return Planter(self._flow, self._layout, self._signature, factors, level, rng.spawn(1)[0])

    def _heat(self, level: Floats, rng: np.random.Generator) -> None:
        level += self._hot_noise * rng.standard_normal(level.shape)
        level *= self._hot_gain
        level += self._hot_offset + rng.normal(0, _WAFER_TESTER, (self.tests, 1))

    def _fail(self, level: Floats, failed: Mask, rng: np.random.Generator) -> Indices:
        """Push one test of each failing die past its limit, and return every die's soft bin."""
        rows = np.flatnonzero(failed)
        programs = (rng.geometric(0.35, len(rows)) - 1) % len(self._flow.programs)
        level[np.searchsorted(self._flow.program, programs), rows] = SPEC_LEVEL * rng.uniform(1.1, 3, len(rows))
        bins = np.ones(self.dies, np.intp)
        bins[rows] = 2 + programs
        return bins

    def _record(self, lot_key: str, wf_key: str, results: Floats, bins: Indices) -> Wafer:
        layout = self._layout
        columns: dict[str, Any] = {"site": layout.site, "soft_bin": bins, "hard_bin": np.minimum(bins, 1 + _FAIL_BINS)}
        if self.located:
            columns |= {"die_x": layout.x, "die_y": layout.y}
        else:
            columns["part_id"] = [f"{lot_key}-{wf_key}-{row:05d}" for row in range(self.dies)]
        return Wafer.of(
            results.T,
            self.names,
            lot_key=lot_key,
            wf_key=wf_key,
            specs=self.specs,
            setup=_SETUP,
            passed=bins == 1,
            **columns,
        )


def _with_gaps(results: Floats, rate: float, rng: np.random.Generator) -> Floats:
    if rate:
        results[rng.random(results.shape, dtype=np.float32) < rate] = np.nan
    return results
