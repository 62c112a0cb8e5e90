"""What a caller can say about how files are read, and how large they may be."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from waferscreen_model.errors import LimitError

MIB = 1 << 20
GIB = 1 << 30

DecimalMark = Literal[".", ","]


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise LimitError(f"more than the limit of {limit:,} {what}; split the lot into smaller files.")


def check_density(cells: int, results: int) -> None:
    """A small file in which every die has tests of its own would otherwise ask for a vast, empty matrix."""
    if cells > 32_000_000 + 16 * results:
        raise LimitError(
            f"only {results:,} of {cells:,} results (dies times tests) are there; "
            "check that the tests' names do not change from die to die."
        )


@dataclass(frozen=True)
class Limits:
    """Sizes past which input is refused. A limit on bytes holds both as sent and decompressed."""

    binary_bytes: int = 64 * GIB
    """Parquet and Arrow."""
    stdf_bytes: int = 16 * GIB
    text_bytes: int = 16 * GIB
    """CSV and JSON."""
    workbook_bytes: int = 2 * GIB
    dies: int = 20_000_000
    tests: int = 100_000
    cells: int = 4_000_000_000
    """Dies times tests."""
    wafers: int = 100_000
    json_depth: int = 16
    zip_members: int = 10_000

    @property
    def body_bytes(self) -> int:
        return max(self.binary_bytes, self.stdf_bytes, self.text_bytes, self.workbook_bytes)

    def check_shape(self, dies: int, tests: int) -> None:
        check_limit(dies, self.dies, "dies")
        check_limit(tests, self.tests, "tests")
        check_limit(dies * tests, self.cells, "results (dies times tests)")


UPLOAD_LIMITS = Limits(
    binary_bytes=3 * GIB,
    stdf_bytes=2 * GIB,
    text_bytes=1 * GIB,
    workbook_bytes=512 * MIB,
    dies=1_000_000,
    tests=20_000,
    cells=300_000_000,
    wafers=1_000,
    zip_members=1_000,
)


@dataclass(frozen=True)
class ReadOptions:
    columns: Mapping[str, str] = field(default_factory=dict)
    """From a column's name in the file to what it holds: one of `columns.ROLES`."""
    good_bins: tuple[int, ...] = (1,)
    """The bins that pass, for dies that have no verdict."""
    unique_part_ids: bool | None = None
    """Whether a part id names one physical part, so that its retests can be merged. None if nobody has said."""
    time_zone: str | None = None
    """Of the testers' clocks."""
    decimal: DecimalMark | None = None
    id_patterns: Mapping[str, str] = field(default_factory=dict)
    """From `lot`, `wafer` or `file` to a regular expression that finds the lot and wafer in that name."""
    lot_key: str = ""
    """Used, like `wf_key` and `sublot`, where the file names none."""
    wf_key: str = ""
    sublot: str = ""
    needs_tests: bool = True
    """False for a plain list of dies."""
    limits: Limits = Limits()
