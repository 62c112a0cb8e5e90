"""A wafer's result in figures, as replies, pages and metrics give it."""

from typing import Literal, Self

from pydantic import Field

from waferscreen.records import Record
from waferscreen.screening.holds import Hold
from waferscreen_model.scoring.results import ProgramChanges


class SiteSummary(Record):
    site: int
    dies: int
    failed: int
    scored: int
    screened: int


class WaferSummary(Record):
    lot_key: str
    wf_key: str
    sublot: str = ""
    status: Literal["ok", "hold"]
    holds: list[Hold]
    unmappable: list[str] = Field([], description="What an ink map would have to guess, so that none is issued.")
    dies: int
    passed: int
    screened: int
    failed: int
    unscored: int
    retests: int = Field(0, description="The rows that were merged into their dies as retests.")
    shipped: int = Field(description="The dies that ship if the wafer does, before any disposition.")
    model_version: str
    model_advice: str | None = Field(None, description="Says so if the model should be retrained.")
    threshold: float
    target_yield: float
    advisory_only: bool
    used_reference: bool = Field(description="The wafer was too small to be centred on itself.")
    screen_rate: float | None = Field(description="The share of the scored dies that the model screens.")
    loss: dict[str, int] = Field(description="Each die that does not ship, under the first cause that stops it.")
    flagged: dict[str, int] = Field(description="The dies that each rule flags, binding or not.")
    top_tests: dict[str, int] = Field(
        description="The tests that are the worst of the most dies screened by the model."
    )
    sites: list[SiteSummary]
    site_imbalance: float = Field(description="The largest screen rate of a site less the smallest.")
    changes: ProgramChanges
    input_drift: float | None = Field(description="The share of the tests that are off their training centre.")
    drifted_tests: dict[str, float] = Field(description="The farthest of those, in sigmas.")
    score_drift: float | None = Field(description="Kolmogorov-Smirnov distance of the p-values from uniform.")

    def without_dies(self) -> Self:
        """For a wafer whose submissions are all withdrawn."""
        counts = dict.fromkeys(("dies", "passed", "screened", "failed", "unscored", "retests", "shipped"), 0)
        shares = dict.fromkeys(("screen_rate", "input_drift", "score_drift"))
        tallies = {name: dict.fromkeys(getattr(self, name), 0) for name in ("loss", "flagged")}
        lists = {"holds": [], "sites": [], "top_tests": {}, "drifted_tests": {}, "changes": ProgramChanges()}
        return self.model_copy(
            update={"status": "ok", "site_imbalance": 0, "unmappable": [], **counts, **shares, **tallies, **lists}
        )
