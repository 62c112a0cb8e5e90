"""The one record that flows through reading, training, scoring and storing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int32]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Texts = NDArray[np.object_]

ABSENT = int(np.iinfo(np.int32).min)
"""Stands for "none" in the integer columns, where zero and negatives are real values."""

# Each per-die column, with its type and the value that a die has when the input does not say.
DIE_COLUMNS: Mapping[str, tuple[type, Any]] = {
    "die_x": (np.int32, ABSENT),
    "die_y": (np.int32, ABSENT),
    "part_id": (object, ""),
    "site": (np.int32, ABSENT),
    "hard_bin": (np.int32, ABSENT),
    "soft_bin": (np.int32, ABSENT),
    "tested_at": (np.float64, np.nan),
    "local_time": (np.bool_, False),
    "passed": (np.bool_, True),
    "has_verdict": (np.bool_, False),
    "aborted": (np.bool_, False),
    "retests_back": (np.int32, 0),
}


@dataclass(frozen=True)
class Spec:
    """A test's unit and specification limits, in the unit of its values. NaN is no limit."""

    unit: str = ""
    low: float = float("nan")
    high: float = float("nan")


@dataclass(frozen=True)
class Setup:
    """How a wafer was tested and how it lay on the prober. Blank or None where the input does not say."""

    part_type: str = ""
    program: str = ""
    revision: str = ""
    insertion: str = ""
    temperature: str = ""
    flat: Literal["up", "right", "down", "left"] | None = None
    x_grows: Literal["left", "right"] | None = None
    y_grows: Literal["up", "down"] | None = None
    die_width_mm: float | None = None
    die_height_mm: float | None = None
    wafer_diameter_mm: float | None = None


@dataclass(frozen=True, eq=False)
class Wafer:
    """The dies of one wafer, or one population of packaged parts.

    A reader gives a row for each attempt at a die. Training and scoring get one row for each die.
    """

    lot_key: str
    wf_key: str
    tests: tuple[str, ...]
    values: Floats
    """(dies, tests); NaN where there is no usable result. Column-major order scores fastest."""
    die_x: Ints
    die_y: Ints
    part_id: Texts
    site: Ints
    hard_bin: Ints
    soft_bin: Ints
    tested_at: Doubles
    """Seconds since the epoch; NaN where unknown."""
    local_time: Mask
    """True where `tested_at` is what the tester's clock showed, in a zone that the input does not give."""
    passed: Mask
    has_verdict: Mask
    """False where the input had neither verdict nor bin, so that `passed` is only assumed."""
    aborted: Mask
    retests_back: Ints
    """Where the input says that a row retests an earlier one, how many rows back that is; otherwise 0."""
    specs: Mapping[str, Spec] = field(default_factory=dict)
    setup: Setup = Setup()
    sublot: str = ""
    marked_retest: bool = False
    """The input says that these dies have been tested before."""

    @classmethod
    def of(
        cls,
        values: ArrayLike,
        tests: Sequence[str],
        *,
        lot_key: str = "",
        wf_key: str = "",
        specs: Mapping[str, Spec] | None = None,
        setup: Setup | None = None,
        **columns: ArrayLike,
    ) -> Self:
        """Build a wafer from the `DIE_COLUMNS` that are known. Giving `passed` implies `has_verdict`."""
        matrix = np.asarray(values, dtype=np.float32)
        columns.setdefault("has_verdict", "passed" in columns)
        dies: dict[str, Any] = {
            name: np.full(len(matrix), columns.pop(name, default), dtype=dtype)
            for name, (dtype, default) in DIE_COLUMNS.items()
        }
        if columns:
            raise TypeError(f"Not die columns: {', '.join(columns)}")
        return cls(lot_key, wf_key, tuple(tests), matrix, specs=specs or {}, setup=setup or Setup(), **dies)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def name(self) -> str:
        """How messages refer to this wafer."""
        if self.wf_key:
            return f"Wafer {self.wf_key}" + (f" of lot {self.lot_key}" if self.lot_key else "")
        return f"Lot {self.lot_key}" if self.lot_key else "The table"

    @property
    def located(self) -> Mask:
        """Which dies have coordinates."""
        return np.asarray((self.die_x != ABSENT) & (self.die_y != ABSENT))

    def take(self, dies: Indices | Mask) -> Self:
        """The chosen dies, in the order given."""
        columns = {name: getattr(self, name)[dies] for name in DIE_COLUMNS}
        rows = np.flatnonzero(dies) if dies.dtype == np.bool_ else dies
        by_column = self.values.flags.f_contiguous
        return replace(self, values=self.values.T.take(rows, axis=1).T if by_column else self.values[rows], **columns)

    def without_results(self) -> Self:
        """The same dies with no tests: cheap to keep and to reorder."""
        return replace(self, tests=(), values=np.empty((len(self), 0), np.float32), specs={})

    def with_tests(self, tests: Sequence[str], columns: Sequence[int] | None = None) -> Self:
        """Exactly these tests, column-major, from the given columns or by name; NaN for one that is absent (-1)."""
        if tuple(tests) == self.tests and (columns is None or list(columns) == list(range(len(tests)))):
            return replace(self, values=np.asfortranarray(self.values))
        if columns is None:
            own = {name: column for column, name in enumerate(self.tests)}
            columns = [own.get(name, -1) for name in tests]
        sources = {name: self.tests[column] for name, column in zip(tests, columns, strict=True) if column >= 0}
        specs = {name: self.specs[source] for name, source in sources.items() if source in self.specs}
        index = np.array(columns, np.intp)
        results = self.values.T[index] if self.tests else np.empty((len(index), len(self)), np.float32)
        results[index < 0] = np.nan
        return replace(self, tests=tuple(tests), values=np.ascontiguousarray(results).T, specs=specs)
