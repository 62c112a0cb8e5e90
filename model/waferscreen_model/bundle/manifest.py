"""What a bundle says about itself."""

from bisect import bisect_left
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from waferscreen_model.detector.evidence import Kind
from waferscreen_model.errors import InputError
from waferscreen_model.insertion import origin
from waferscreen_model.outline import Outline
from waferscreen_model.programs import compile_pattern
from waferscreen_model.spec_limits import Bounds
from waferscreen_model.wafer import Setup

FORMAT_VERSION = 2
"""Raise it, and add a step to `upgrades`, when a bundle must hold more to be scored. A field that only informs needs
neither: give it a default. Readers pass over fields that they do not know."""

Method = Literal["size-and-residuals", "residuals", "paper"]
"""How dies are scored. `residuals` was the default of bundle format 1, and is no longer trained."""

FileName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_.]*$")]


def check_product_name(name: str) -> None:
    if "/" in name or not name.strip(". ") or not name.isprintable():
        raise InputError(f"{name!r} cannot be part of a URL. Train with a --product that has no slash.")


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class CalibrationSummary(_Record):
    dies: int
    held_out: str
    """What was held out at a time: lots, wafers or dies."""
    threshold: float
    yield_low: float
    yield_high: float
    """A 90% interval for the share of a new healthy lot's dies that the threshold passes."""


class ChoiceOfTests(_Record):
    """Regular expressions on the tests' names, as the options of `train` with these names take them."""

    only: str | None = None
    exclude: str | None = None
    keep: str | None = None
    programs: str | None = None
    contact: str | None = None
    after: tuple[str, ...] = ()
    """No expression: the earlier products whose tests the model has too, behind its own."""

    def matches(self, option: Literal["only", "exclude", "keep"], test: str) -> bool:
        """An earlier insertion's test matches with or without its product's name."""
        if (pattern := getattr(self, option)) is None:
            return option == "only"
        regex = compile_pattern(pattern, f"--{option}")
        return bool(regex.search(test) or regex.search(origin(test, self.after)[1]))

    def allows(self, test: str) -> bool:
        return self.matches("only", test) and not self.matches("exclude", test)


class GrossSummary(_Record):
    """The training dies that were gross outliers: not learned from, and always screened."""

    dies: int = 0
    share: float = 0.0
    tests: dict[str, int] = {}
    """The tests with the most of them."""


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
    method: Method
    seed: int
    options: ChoiceOfTests = ChoiceOfTests()
    target_yield: float = Field(ge=0.5, lt=1)
    tests: tuple[str, ...] = Field(min_length=1)
    programs: tuple[str, ...]
    families: tuple[str, ...] = ()
    """Each test's pin or block. Only a model that comes after another insertion has them."""
    units: dict[str, str]
    limits: dict[str, Bounds] = {}
    """The widest specification limits among the training wafers."""
    left_out: dict[str, str]
    """Tests of the training data that the model does not use, with the reason."""
    has_verdicts: bool
    setup: Setup
    outline: Outline = ()
    training_dies: int
    training_wafers: int
    training_lots: tuple[str, ...] = ()
    contact_tests: tuple[str, ...] = ()
    """They measure the probe more than the die, and count for less."""
    gross: GrossSummary = GrossSummary()
    warnings: tuple[str, ...] = ()
    weights: dict[Kind, Annotated[float, Field(gt=0)]] = Field(min_length=1)
    batch_dies: int = Field(gt=0)
    portable_torchscript: bool = True
    """False where the TorchScript files name the CPU in their code, and run nowhere else."""
    calibration: CalibrationSummary
    failures: FailureSummary | None = None
    checksums: dict[FileName, str] = {}

    @property
    def own_tests(self) -> tuple[str, ...]:
        """The first of `tests`: those that are not an earlier insertion's."""
        own = bisect_left(self.tests, True, key=lambda test: bool(origin(test, self.options.after)[0]))
        return self.tests[:own]

    @property
    def retraining_advice(self) -> str | None:
        if self.method != "residuals":
            return None
        return (
            f"Model {self.version} of {self.product} was trained by waferscreen 0.1.0. It still scores, but it misses "
            "large defects that a new model catches, and may lose more yield on new lots. Retrain it."
        )

    @model_validator(mode="after")
    def _one_program_per_test(self) -> Self:
        if len(self.programs) != len(self.tests) or len(self.families) not in (0, len(self.tests)):
            raise ValueError("there must be one program and family for each test")
        return self
