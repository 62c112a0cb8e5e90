"""A candidate model beside the active one, each screening the same recent lots under the current recipe."""

from waferscreen.access.callers import Caller
from waferscreen.records import Record
from waferscreen.replays.replay import Candidate, Replayed, replay
from waferscreen.runtime.service import Service
from waferscreen.store.lots import LotChoice

_Die = tuple[int, int]


class Trial(Record):
    model_version: str
    counts: dict[str, int]
    screens_alone: int
    """Dies that this model screens and the other does not."""
    refusals: list[str]
    """For each wafer that it cannot screen, which is not in its counts."""


class ModelComparison(Record):
    active: Trial
    candidate: Trial


def compare_models(service: Service, caller: Caller, product: str, version: str, lots: int) -> ModelComparison:
    """Both are replayed, since the stored results may be of an earlier model or recipe."""
    choice = LotChoice(product, last=lots)
    caller.require("read results", product)
    with service.admission.inspection():
        candidate, active = (replay(service, caller, choice, Candidate(one)) for one in (version, None))
    return ModelComparison(active=_trial(active, candidate), candidate=_trial(candidate, active))


def _trial(own: Replayed, other: Replayed) -> Trial:
    (added, dropped), (others_added, others_dropped) = _against_stored(own), _against_stored(other)
    alone = len(added - others_added) + len(others_dropped - dropped)
    return Trial(model_version=own.model_version, counts=own.replayed, screens_alone=alone, refusals=own.refusals)


def _against_stored(replayed: Replayed) -> tuple[set[_Die], set[_Die]]:
    """The screens that it adds to those on record, and those that it drops."""
    dies = replayed.changes.select(["wafer_id", "die_row", "stored_decision", "decision"]).to_pylist()
    then, now = (
        {(die["wafer_id"], die["die_row"]) for die in dies if die[column] == "screen"}
        for column in ("stored_decision", "decision")
    )
    return now - then, then - now
