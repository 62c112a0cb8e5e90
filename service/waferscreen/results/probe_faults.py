"""Positions and sites that a contact test screens wafer after wafer, which points at the probe and not at the dies."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

from scipy.special import bdtrc

from waferscreen.access.callers import Caller
from waferscreen.records import Record
from waferscreen.results.lots import LotDetail, get_lot
from waferscreen.runtime.service import Service
from waferscreen.store.database import Row
from waferscreen.store.lots import screens_led_by
from waferscreen.store.products import stored_model

_Place = TypeVar("_Place", bound=Hashable)

_LEAST_WAFERS = 3
_CHANCE_IN_A_LOT = 0.001


class ProbeFault(Record):
    """At a position or on a site."""

    die_x: int | None = None
    die_y: int | None = None
    site: int | None = None
    test: str
    """The contact test that is most often the worst there."""
    wafers: int
    dies: int


def find_probe_faults(service: Service, caller: Caller, lot_id: int) -> list[ProbeFault]:
    return probe_faults_of(service, get_lot(service, caller, lot_id))


def probe_faults_of(service: Service, lot: LotDetail) -> list[ProbeFault]:
    if len(lot.wafers) < _LEAST_WAFERS:
        return []
    with service.database.reading() as connection:
        models = [stored_model(connection, lot.product, one) for one in {wafer.model_version for wafer in lot.wafers}]
    contact = {test for model in models for test in service.bundles.load(model).manifest.contact_tests}
    with service.database.reading() as connection:
        screens = screens_led_by(connection, [wafer.id for wafer in lot.wafers], contact)
    scored, wafers = lot.passed + lot.screened, len(lot.wafers)
    located = [die for die in screens if die.die_x is not None]
    positions = dict(_recurring(located, lambda die: (die.die_x, die.die_y), defaultdict(lambda: wafers), scored))
    # One bad position would otherwise accuse the site that probes it too.
    others = [die for die in screens if die.site is not None and (die.die_x, die.die_y) not in positions]
    sites = _recurring(others, lambda die: die.site, Counter({site.site: site.scored for site in lot.sites}), scored)
    return [
        *(_fault(dies, site=site) for site, dies in sites),
        *(_fault(dies, die_x=x, die_y=y) for (x, y), dies in positions.items()),
    ]


def _recurring(
    screens: Sequence[Row], place_of: Callable[[Row], _Place], scored_at: Mapping[_Place, int], scored: int
) -> Iterator[tuple[_Place, list[Row]]]:
    """The places with more of the screens than chance would put at any one of them."""
    by_place: dict[_Place, list[Row]] = defaultdict(list)
    for die in screens:
        by_place[place_of(die)].append(die)
    for place, dies in by_place.items():
        if len({die.wafer_id for die in dies}) >= _LEAST_WAFERS and (tries := scored_at[place]):
            places = scored / tries
            if bdtrc(min(len(dies), tries) - 1, tries, len(screens) / scored) * places < _CHANCE_IN_A_LOT:
                yield place, dies


def _fault(dies: Sequence[Row], **place: int) -> ProbeFault:
    test = Counter(die.test for die in dies).most_common(1)[0][0]
    return ProbeFault(**place, test=test, wafers=len({die.wafer_id for die in dies}), dies=len(dies))
