"""A product's test flow: what each test responds to, and how its result is shaped and scaled.

Everything is first made as a *level*: an array of shape (tests, dies) in which a test has about unit spread on a wafer.
"""

from enum import IntEnum

import numpy as np

from waferscreen_model.wafer import Doubles, Floats, Indices, Spec

GLOBAL_FACTORS = 8
PROGRAM_FACTORS = 2
SPEC_LEVEL = 10.0

# Name, unit, and the power of ten of a typical result.
_PROGRAMS = (
    ("cont", "V", -1), ("leak", "A", -9), ("iddq", "A", -6), ("vmin", "V", 0), ("ring", "Hz", 8), ("vref", "V", 0),
    ("delay", "s", -10), ("rdson", "Ohm", 1), ("idd", "A", -3), ("adc", "LSB", 0), ("pll", "Hz", 9), ("cap", "F", -12),
)  # fmt: skip


class Shape(IntEnum):
    NORMAL = 0
    SKEWED = 1
    HEAVY_TAILED = 2
    QUANTIZED = 3
    BIMODAL = 4
    DERIVED = 5
    CONSTANT = 6


_SHAPE_SHARES = (0.53, 0.15, 0.1, 0.1, 0.04, 0.06, 0.02)


class Flow:
    def __init__(self, tests: int, sites: int, rng: np.random.Generator) -> None:
        count = max(1, round(0.8 * np.sqrt(tests)))
        self.programs = tuple(_program_name(index) for index in range(count))
        self.program = np.arange(tests) * count // tests
        self.place = np.arange(tests) - np.searchsorted(self.program, self.program)
        self.names = tuple(f"{self.programs[program]}__t{test:03d}" for test, program in enumerate(self.program))
        self.shape = self._draw_shapes(rng)
        self.noise = rng.uniform(0.2, 0.55, tests)
        self.loadings = self._draw_loadings(rng)
        self.site_offsets = rng.normal(0, 0.15, (tests, sites)) * rng.choice([1, 4], (tests, 1), p=[0.9, 0.1])
        self._step = rng.uniform(0.3, 1.5, (tests, 1))
        self._skew = rng.uniform(0.25, 0.6, (tests, 1))
        decade = np.array([_PROGRAMS[program % len(_PROGRAMS)][2] for program in self.program])
        self._typical = 10 ** (decade + rng.uniform(-0.7, 0.7, tests))[:, None]
        self._spread = 10 ** rng.uniform(-2.3, -1.2, (tests, 1))
        self.specs = self._make_specs()

    def of_shape(self, shape: Shape) -> Indices:
        return np.flatnonzero(self.shape == shape)

    def measured_in(self, program: int) -> Indices:
        """A program's tests that can move by themselves."""
        return np.flatnonzero((self.program == program) & (self.shape < Shape.DERIVED))

    def draw_levels(self, factors: Doubles, site: Indices, rng: np.random.Generator) -> Floats:
        level = rng.standard_normal((len(self.names), len(site)), dtype=np.float32)
        heavy = self.of_shape(Shape.HEAVY_TAILED)
        level[heavy] *= 0.8 * np.exp(0.45 * rng.standard_normal((len(heavy), len(site)), dtype=np.float32))
        level *= self.noise.astype(np.float32)[:, None]
        on_site = site == np.arange(self.site_offsets.shape[1])[:, None]
        weights = np.hstack([self.loadings, self.site_offsets], dtype=np.float32)
        level += weights @ np.vstack([factors, on_site], dtype=np.float32)
        # One hidden state a program, such as a trim code, splits its bimodal tests together.
        bimodal = self.of_shape(Shape.BIMODAL)
        level[bimodal] += 4 * (rng.random((len(self.programs), len(site))) < 0.25)[self.program[bimodal]] - 1
        return level

    def derive(self, level: Floats, rng: np.random.Generator) -> None:
        """Make each derived test the mean of the two before it, as a test program computes one."""
        for test in self.of_shape(Shape.DERIVED):
            level[test] = (level[test - 1] + level[test - 2]) / 2 + rng.normal(0, 0.03, level.shape[1])

    def to_results(self, level: Floats) -> Floats:
        """Turn levels into results in each test's unit, in place."""
        quantized, skewed = self.of_shape(Shape.QUANTIZED), self.of_shape(Shape.SKEWED)
        level[quantized] = np.round(level[quantized] / self._step[quantized]) * self._step[quantized]
        level[self.of_shape(Shape.CONSTANT)] = 0
        growth = np.exp(level[skewed] * self._skew[skewed].astype(np.float32))
        level *= self._spread.astype(np.float32)
        level += 1
        level[skewed] = growth
        level *= self._typical.astype(np.float32)
        return level

    def _draw_shapes(self, rng: np.random.Generator) -> Indices:
        # A program opens with two plain tests, so that a derived one has its sources and a defect has a place.
        free = np.flatnonzero(self.place >= 2)
        shape = np.full(len(self.program), Shape.NORMAL, np.intp)
        shape[free] = np.searchsorted(np.cumsum(_SHAPE_SHARES), (rng.permutation(len(free)) + 0.5) / max(len(free), 1))
        return shape

    def _draw_loadings(self, rng: np.random.Generator) -> Doubles:
        """(tests, factors): the global factors first, then each program's own."""
        tests, programs = len(self.names), len(self.programs)
        shared = rng.normal(size=(programs, GLOBAL_FACTORS))[self.program] + rng.normal(size=(tests, GLOBAL_FACTORS))
        own = np.zeros((tests, programs, PROGRAM_FACTORS))
        own[np.arange(tests), self.program] = rng.normal((2.0, 0.0), (1.0, 1.5), (tests, PROGRAM_FACTORS))
        loadings = np.hstack([shared * np.linspace(1.2, 0.5, GLOBAL_FACTORS), own.reshape(tests, -1)])
        return np.asarray(loadings * (np.sqrt(1 - self.noise**2) / np.linalg.norm(loadings, axis=1))[:, None])

    def _make_specs(self) -> dict[str, Spec]:
        limits = self.to_results(np.tile(np.array([-SPEC_LEVEL, SPEC_LEVEL], np.float32), (len(self.names), 1)))
        limits[self.of_shape(Shape.CONSTANT)] *= (0.5, 1.5)
        return {
            name: Spec(_PROGRAMS[program % len(_PROGRAMS)][1], float(low), float(high))
            for name, program, (low, high) in zip(self.names, self.program, limits, strict=True)
        }


def _program_name(index: int) -> str:
    lap, place = divmod(index, len(_PROGRAMS))
    return _PROGRAMS[place][0] + (str(lap + 1) if lap else "")
