"""From one die, usually a confirmed failure, the shipped dies that deviate in the same way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from waferscreen.access.callers import Caller
from waferscreen.errors import DamagedError
from waferscreen.records import Record
from waferscreen.results.dies import DieResult
from waferscreen.results.explaining import inspect
from waferscreen.results.wafers import WaferRecord, get_state, joined_wafer, list_wafers
from waferscreen.runtime.service import Service
from waferscreen.store.paging import Paging, cursor_at
from waferscreen_model.errors import InputError
from waferscreen_model.parallel import in_parallel
from waferscreen_model.scoring.model import Examined, Model
from waferscreen_model.wafer import Doubles, Floats, Indices, Mask

# One request's work: each wafer is scored again, at a cost that follows its dies times the model's tests.
# Running the networks on a die costs about as much as some hundreds of results.
_WAFERS_PER_REQUEST = 50
_RESULTS_PER_REQUEST = 30_000_000
_RESULTS_PER_DIE = 500

# The least that is worked out in full on each wafer.
_CANDIDATES_PER_PLACE, _CANDIDATE_RESULTS = 4, 1_500_000

_CLOSE = 0.5
_SIGNATURE_TESTS = 16
_USUAL_SIGMAS = 1.0
_GROSS_SIGMAS = 6.0
# Each program is padded with this many ordinary tests. Otherwise noise in a one-test program outweighs a real shift.
_ORDINARY_TESTS = 8


class Search(Paging):
    limit: Annotated[int, Field(ge=1, le=1000, description="The most dies to list from the wafers searched.")] = 25


class SignatureTest(Record):
    test: str
    deviation: float
    weight: float


class SimilarDie(DieResult):
    similarity: float
    """The weighted share of the signature that the die shows: 1 is all of it, and an ordinary die is near 0."""
    sequence: int
    """Its wafer's, for a disposition."""


class SimilarLot(Record):
    lot_id: int
    lot_key: str
    dies: list[SimilarDie]


class SimilarDies(Record):
    signature: list[SignatureTest]
    lots: list[SimilarLot]
    """The lot with the closest die first."""
    dies_searched: int
    close_dies: int
    """How many of those show at least half of the signature, whether `limit` let them into `lots` or not."""
    wafers_searched: int
    wafers_skipped: int
    """Those that the die's model cannot read: they are from another test program, or their files are damaged."""
    next_cursor: str | None
    """Give it as `cursor` to search older wafers; null after the oldest."""


@dataclass(frozen=True, eq=False)
class Signature:
    """The tests on which one die stands out, heaviest first."""

    tests: Indices
    deviation: Doubles
    weight: Doubles

    @classmethod
    def of(cls, deviation: Floats, programs: Sequence[str]) -> Self:
        """A defect seldom moves one test alone, so a test weighs more if its program's other tests are off too."""
        sigmas = np.nan_to_num(deviation.astype(float)).clip(-_GROSS_SIGMAS, _GROSS_SIGMAS)
        excess = np.maximum(sigmas**2 - _USUAL_SIGMAS**2, 0)
        program = np.unique(programs, return_inverse=True)[1]
        mean_square = (np.bincount(program, sigmas**2) + _ORDINARY_TESTS) / (np.bincount(program) + _ORDINARY_TESTS)
        weight = excess * mean_square[program] ** 2
        tests = np.argsort(-weight, kind="stable")[: min(_SIGNATURE_TESTS, np.count_nonzero(weight))]
        return cls(tests, sigmas[tests], weight[tests] / weight[tests].sum())

    def similarity(self, deviations: Floats) -> Doubles:
        """For (dies, its tests). Going farther than it earns nothing, so one wild test cannot stand for all."""
        return np.asarray(np.nan_to_num(deviations / self.deviation).clip(-1, 1) @ self.weight)

    def search(self, model: Model, examined: Examined, among: Mask, places: int) -> Doubles:
        """Each die's similarity. It is 0 for one that a rough look puts far from close, and far from the `places`."""
        rough = np.where(among, self.similarity(model.rough_deviations(examined, self.tests)), -np.inf)
        count = max(_CANDIDATES_PER_PLACE * places, _CANDIDATE_RESULTS // len(model.tests), (rough > _CLOSE / 2).sum())
        wanted = np.zeros_like(among)
        wanted[np.argsort(-rough, kind="stable")[:count]] = True
        return self.similarity(model.deviations(examined, wanted & among)[:, self.tests])


def similar_dies(service: Service, caller: Caller, wafer_id: int, row: int, search: Search) -> SimilarDies:
    """Searches the product's wafers, newest first, all through the die's own model so that they compare."""
    product, model, signature = _signature(service, caller, wafer_id, row)
    wafers, cursor = _next_wafers(service, caller, product, len(model.tests), search)
    scan = _Scan(service, caller, model, signature, (wafer_id, row), search.limit)
    closest = list(in_parallel(scan.closest, wafers))
    searched = [(wafer, *one) for wafer, one in zip(wafers, closest, strict=True) if one is not None]
    found = [(wafer, die) for wafer, dies, _ in searched for die in dies]
    lots: dict[int, SimilarLot] = {}
    for wafer, die in sorted(found, key=lambda pair: -pair[1].similarity)[: search.limit]:
        lots.setdefault(wafer.lot_id, SimilarLot(lot_id=wafer.lot_id, lot_key=wafer.lot_key, dies=[])).dies.append(die)
    tests = [
        SignatureTest(test=model.tests[test], deviation=deviation, weight=weight)
        for test, deviation, weight in zip(signature.tests, signature.deviation, signature.weight, strict=True)
    ]
    counts = {
        "dies_searched": sum(wafer.shipped for wafer, _, _ in searched),
        "close_dies": sum(close for _, _, close in searched),
        "wafers_searched": len(searched),
        "wafers_skipped": len(wafers) - len(searched),
    }
    return SimilarDies(signature=tests, lots=list(lots.values()), **counts, next_cursor=cursor)


def _signature(service: Service, caller: Caller, wafer_id: int, row: int) -> tuple[str, Model, Signature]:
    with inspect(service, caller, wafer_id) as stored:
        die = stored.scored_die(row)
        deviation = stored.visible(stored.model.explain(stored.examined, die).deviation)
    return stored.state.record.product, stored.model, Signature.of(deviation, stored.model.manifest.programs)


def _next_wafers(
    service: Service, caller: Caller, product: str, tests: int, search: Search
) -> tuple[list[WaferRecord], str | None]:
    """As many wafers as one request may score, and always at least one, with the cursor of the rest."""
    page = list_wafers(service, caller, Paging(limit=_WAFERS_PER_REQUEST, cursor=search.cursor), product=product)
    work = np.cumsum([wafer.summary.dies * (tests + _RESULTS_PER_DIE) for wafer in page.items])
    wafers = page.items[: max(1, int((work <= _RESULTS_PER_REQUEST).sum()))]
    if len(wafers) == len(page.items):
        return wafers, page.next_cursor
    return wafers, cursor_at([wafers[-1].scored_at, wafers[-1].id])


@dataclass(frozen=True)
class _Scan:
    service: Service
    caller: Caller
    model: Model
    signature: Signature
    origin: tuple[int, int]
    limit: int

    def closest(self, wafer: WaferRecord) -> tuple[list[SimilarDie], int] | None:
        """With the number of close dies in all. None for a wafer that has to be skipped."""
        if not wafer.shipped:
            return [], 0
        state = get_state(self.service, self.caller, wafer.id)
        with self.service.admission.inspection():
            try:
                measured = joined_wafer(self.service, state.revision, self.model.manifest.options.after)
                examined = self.model.examine(measured, state.revision.recipe.recipe.approvals)
            except (InputError, DamagedError):
                return None
            ships = state.shipping.ships[state.revision.standing]
            similarity = state.revision.by_row(self.signature.search(self.model, examined, ships, self.limit), 0)
        if wafer.id == self.origin[0]:
            similarity[self.origin[1]] = 0
        rows = np.argsort(-similarity, kind="stable")[: min(self.limit, int((similarity > 0).sum()))]
        dies, sequence = state.table.take(rows).to_pylist(), state.record.sequence
        closest = [SimilarDie(**die, similarity=similarity[die["die_row"]], sequence=sequence) for die in dies]
        return closest, int((similarity >= _CLOSE).sum())
