"""A product's choices: everything besides the model that decides what ships."""

import json
import tomllib
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, Field, ValidationError, model_validator

from waferscreen.attempts.resemblance import LEAST_RESEMBLANCE
from waferscreen.errors import describe_faults
from waferscreen.readers.options import ReadOptions
from waferscreen.records import StrictRecord
from waferscreen_model.errors import InputError
from waferscreen_model.rules.flags import Rule
from waferscreen_model.scoring.results import Approvals

RuleName = Literal["dynamic_pat", "static_pat", "nnr", "gdbn", "zpat"]
Side = Literal["up", "right", "down", "left"]
# SINF takes codes up to 0x0A for good dies, whatever BCEQU says, and tester fail bins often lie in that range.
BadBin = Annotated[int, Field(ge=0x0B, le=0xF0)]
GoodBin = Annotated[int, Field(ge=0x00, le=0x0A)]
_Coordinate = Annotated[int, Field(gt=-(2**31), lt=2**31)]
_Pair = tuple[_Coordinate, _Coordinate]
_Sigmas = Annotated[float, Field(gt=0, le=1000)]
_Share = Annotated[float, Field(gt=0, le=1)]


@cache
def _known_zone(name: str) -> str:
    if name not in available_timezones() - {"localtime"}:
        raise ValueError("it is not a time zone's name, such as Europe/Berlin or UTC")
    return name


class RuleLimits(StrictRecord):
    pat_sigmas: _Sigmas = Field(6.0, description="How far from the median the limits of dynamic and static PAT lie.")
    nnr_sigmas: _Sigmas = Field(6.0, description="How far a result may be from those of the nearest dies.")
    gdbn_share: _Share = Field(0.5, description="Of a die's adjacent dies, the share that failed.")
    zpat_share: _Share = Field(0.5, description="Of the lot's wafers, the share on which a position failed.")
    yield_sigmas: _Sigmas = Field(3.0, description="For the yield and each fail bin.")
    site_yield_gap: _Share = Field(0.2, description="How far a site's tester yield may be below the other sites'.")
    unscored_share: _Share = Field(0.01, description="Of the tester-passed dies, the share that may be unscored.")
    shifted_share: _Share = Field(0.05, description="The share of tests whose centre may not be far from training.")
    shift_wanders: _Sigmas = Field(12.0, description="How far any one test's centre may move, in its usual wander.")
    shift_sigmas: _Sigmas = Field(3.2, description="How far a test that was steady in training may move by itself.")
    pattern_sigmas: _Sigmas = Field(4.0, description="How far a region or a site may move on one test.")
    screen_factor: float = Field(3.0, gt=1, le=1000, description="How many times the calibrated rate may be screened.")
    retest_resemblance: float = Field(
        LEAST_RESEMBLANCE, ge=0, le=1, description="How often a retest must be nearer its own die than a neighbour."
    )
    insertion_resemblance: float = Field(
        LEAST_RESEMBLANCE, ge=0, le=1, description="The same for a die at its earlier insertion. 0 believes any ids."
    )


class TestRule(StrictRecord):
    """A rule that binds for some tests."""

    rule: Literal["dynamic_pat", "static_pat", "nnr"] = "dynamic_pat"
    tests: str = Field(min_length=1, max_length=1000, description="A test's name, in which * stands for any text.")
    sigmas: _Sigmas = 6.0
    side: Literal["both", "high", "low"] = "both"


class MapStyle(StrictRecord):
    """The codes on a product's ink maps, their grid, and how its wafers lie where their files do not say."""

    good_bin: GoodBin = Field(0x01, description="Dies that ship.")
    pass_bins: dict[int, GoodBin] = Field({}, description="A code for a tester's hard bin, in place of good_bin.")
    screen_bin: BadBin = Field(0xE0, description="Screened dies.")
    unscored_bin: BadBin = Field(0xE1, description="Dies with too few results to be scored.")
    scrap_bin: BadBin = Field(0xE2, description="Dies that passed and were scrapped.")
    fail_bin: BadBin = Field(0xF0, description="Dies that the tester failed.")
    fail_bins: dict[int, BadBin] = Field({}, description="A code for a tester's hard bin, in place of fail_bin.")
    flat: Side | None = Field(None, description="Where the flat or notch lies on the prober, if the files do not say.")
    x_grows: Literal["left", "right"] | None = Field(None, description="The way in which die_x counts up.")
    y_grows: Literal["up", "down"] | None = Field(None, description="The way in which die_y counts up.")
    x_range: _Pair | None = Field(None, description="The grid's lowest and highest die_x. Unset: as in training.")
    y_range: _Pair | None = Field(None, description="The grid's lowest and highest die_y.")
    reference_die: _Pair | None = Field(None, description="Its die_x and die_y. Unset: the leftmost of the top row.")

    @model_validator(mode="after")
    def _grid_is_whole(self) -> Self:
        if (self.x_range or self.y_range) and not (self.x_range and self.y_range and self.reference_die):
            raise ValueError("a grid needs all of x_range, y_range and reference_die")
        return self

    @property
    def good_codes(self) -> list[int]:
        return sorted({self.good_bin, *self.pass_bins.values()})

    def describe(self, code: int) -> str:
        names = {self.scrap_bin: "Scrapped", self.screen_bin: "Screened", self.unscored_bin: "Unscored"}
        return "Good" if code in self.good_codes else names.get(code, "Tester fail")


class Recipe(StrictRecord):
    target_yield: float | None = Field(
        None, gt=0, lt=1, description="The share of healthy dies to pass, such as 0.995. Unset: the model's own."
    )
    binding: tuple[RuleName, ...] = Field((), description="The rules that screen a die. The others only advise.")
    test_rules: tuple[TestRule, ...] = Field(
        (), description="Rules that screen a die on chosen tests only, with their own sigmas and sides."
    )
    advisory_only: bool = Field(False, description="Decisions are recorded, but no ink map is issued.")
    sampled_testing: Literal["good", "bad"] | None = Field(
        None, description="Declares that some passing dies have no results, and how they are binned."
    )
    aliases: dict[str, str] = Field({}, description="A wafer's name for a test, to the model's. Approves the rename.")
    approved_dropped: tuple[str, ...] = Field((), description="The model's tests that a wafer may lack.")
    approved_rescaled: tuple[str, ...] = Field((), description="The model's tests that may come in another unit.")
    approved_widened: tuple[str, ...] = Field((), description="The model's tests whose limits may be wider.")
    maps: MapStyle = MapStyle()
    good_bins: tuple[int, ...] = Field((1,), min_length=1, description="For files that have bins and no verdicts.")
    unique_part_ids: bool | None = Field(
        None, description="Whether parts without coordinates merge by their id. Unset: a lot that repeats one is held."
    )
    time_zone: Annotated[str, AfterValidator(_known_zone)] | None = Field(
        None, description="Of the testers' clocks, such as Asia/Taipei. For STDF and other times that give no zone."
    )
    trust_clocks: bool = Field(False, description="Test times order retests even where arrival contradicts them.")
    retest_programs: tuple[str, ...] = Field((), description="Test programs that may reprobe another's wafer.")
    follows: tuple[str, ...] | None = Field(
        None, description="The products that are its earlier insertions. Unset: the other insertions of its part type."
    )
    columns: dict[str, str] = Field({}, description="A file's column name, to the die table's.")
    id_patterns: dict[str, str] = Field(
        {}, description="From lot, wafer or file, to a regular expression that finds the lot and wafer in that name."
    )
    limits: RuleLimits = RuleLimits()

    @property
    def approvals(self) -> Approvals:
        return Approvals(self.aliases, self.approved_dropped)

    @property
    def binding_rules(self) -> Rule:
        return Rule(sum({Rule[name.upper()] for name in (*self.binding, *(one.rule for one in self.test_rules))}))

    def read_options(self) -> ReadOptions:
        return ReadOptions(
            self.columns, self.good_bins, self.unique_part_ids, self.time_zone, id_patterns=self.id_patterns
        )


def load_recipe(path: Path) -> Recipe:
    """Read a .json file as JSON, and any other as TOML."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The recipe {path} cannot be read as UTF-8 TOML or JSON: {error}") from error
    return checked_recipe(settings, f"The recipe {path}")


def checked_recipe(settings: object, name: str) -> Recipe:
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        raise InputError(f"{name} is not valid. {describe_faults(error.errors())}") from error
