"""What a bundle says about itself."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from waferscreen_model.detector.evidence import Kind
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Setup

FORMAT_VERSION = 1

FileName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_.]*$")]


def check_product_name(name: str) -> None:
    if "/" in name or not name.strip(". ") or not name.isprintable():
        raise InputError(f"{name!r} cannot be part of a URL. Train with a --product that has no slash.")


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class CalibrationSummary(_Record):
    dies: int
    held_out: str
    """What was held out at a time: lots, wafers or dies."""
    threshold: float
    yield_low: float
    yield_high: float
    """A 90% interval for the share of new healthy dies that the threshold passes."""


class FailureSummary(_Record):
    """The confirmed failures that training was given, and what came of them."""

    dies: tuple[str, ...]
    note: str
    cut_off: float | None = None
    """The score that best told failures from healthy dies in cross-validation."""


class Manifest(_Record):
    format_version: int = FORMAT_VERSION
    product: str
    version: str = ""
    """A digest of everything that decides a verdict."""
    created_at: datetime
    preset: str
    seed: int
    target_yield: float = Field(ge=0.5, lt=1)
    tests: tuple[str, ...] = Field(min_length=1)
    programs: tuple[str, ...]
    units: dict[str, str]
    left_out: dict[str, str]
    """Tests of the training data that the model does not use, with the reason."""
    has_verdicts: bool
    setup: Setup
    training_dies: int
    training_wafers: int
    training_lots: tuple[str, ...] = ()
    as_published: bool
    """The paper's recipe: z-scores by wafer go to the networks, and their loss alone is the score."""
    weights: dict[Kind, Annotated[float, Field(gt=0)]] = Field(min_length=1)
    batch_dies: int = Field(gt=0)
    calibration: CalibrationSummary
    failures: FailureSummary | None = None
    checksums: dict[FileName, str] = {}

    @model_validator(mode="after")
    def _one_program_per_test(self) -> Self:
        if len(self.programs) != len(self.tests):
            raise ValueError("there must be one program for each test")
        return self
