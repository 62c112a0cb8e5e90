"""Where each wafer stands now. It is kept in the wafer's row, so that a list of lots need not open any result table."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from waferscreen.records import Record
from waferscreen.screening.holds import Hold
from waferscreen.screening.map_frame import as_drawn
from waferscreen.screening.outcomes import count_outcomes
from waferscreen.screening.result_table import decided
from waferscreen.screening.shipping import WITHDRAWN, WITHHELD, Disposition, Shipping, standing_stops
from waferscreen.store.database import Connection, Row
from waferscreen.store.history import Revision, load_dispositions, load_revision
from waferscreen.store.rows import update_rows
from waferscreen.store.tables import issued_maps, wafers
from waferscreen_model.wafer import Mask


class Standing(Record):
    outcomes: dict[str, int]
    engineer_holds: list[Hold]
    warnings: list[str]


def update_standing(connection: Connection, wafer_ids: Iterable[int]) -> None:
    """After a revision, a disposition or the issue of a map."""
    for wafer_id in wafer_ids:
        revision = load_revision(connection, wafer_id)
        made = load_dispositions(connection, wafer_id, revision.number)
        shipping, stops = revision.shipping(made), standing_stops(revision.holds_since, made)
        holds = (f"Held by {stop.created_by}: {stop.comment}" for stop in stops if shipping.status == "hold")
        standing = Standing(
            outcomes=count_outcomes(revision.outcomes(shipping)),
            engineer_holds=[Hold(cause="engineer", message=message) for message in holds],
            warnings=[*_wrong_map(connection, revision, shipping), *_void_releases(revision, made)],
        )
        update_rows(connection, wafers, {"standing": standing.model_dump(mode="json")}, id=wafer_id)


def last_map(connection: Connection, wafer_id: int) -> Row | None:
    query = issued_maps.select().with_only_columns(*issued_maps.c["revision", "good", "created_by", "created_at"])
    return connection.execute(query.filter_by(wafer_id=wafer_id).order_by(issued_maps.c.id.desc()).limit(1)).first()


def good_dies(issued: Row, rows: int) -> Mask:
    return np.unpackbits(np.frombuffer(issued.good, np.uint8), count=rows).astype(bool)


def _wrong_map(connection: Connection, revision: Revision, shipping: Shipping) -> Iterator[str]:
    if (issued := last_map(connection, revision.wafer_id)) is None:
        return
    good, ships = good_dies(issued, len(shipping.ships)), shipping.ships
    name = f"The ink map issued to {issued.created_by} on {issued.created_at:%Y-%m-%d %H:%M}"
    if stopped := (good & ~ships).sum():
        remedy = "Recall it." if shipping.status in WITHHELD else "Replace it with a new one."
        yield f"{name} is wrong: {stopped:,} of its good dies must not ship. {remedy}"
    elif _orientation(revision) != _orientation(load_revision(connection, revision.wafer_id, issued.revision)):
        yield f"{name} is wrong: it was drawn for another flat or axis. Replace it with a new one."
    elif added := (ships & ~good).sum():
        yield f"{name} is out of date: it lacks {added:,} of the dies that now ship. Replace it with a new one."


def _orientation(revision: Revision) -> tuple[str | None, ...]:
    drawn = as_drawn(revision.setup, revision.recipe.recipe.maps)
    return drawn.flat, drawn.x_grows, drawn.y_grows


def _void_releases(revision: Revision, made: Sequence[Disposition]) -> Iterator[str]:
    """Those that are still an engineer's last word on something that no longer ships."""
    shipping = revision.own_shipping(made)
    released = {row: last for row, last in {one.die_row: one for one in made}.items() if last.action == "release"}
    if (wafer := released.pop(None, None)) and shipping.status in ("hold", "scrapped"):
        yield f"The wafer's release by {wafer.created_by} is void, as new tests or a new hold came after it."
    if released and shipping.status != "scrapped":
        stopped = ~(shipping.cleared | decided(revision.results, "fail") | decided(revision.results, WITHDRAWN))
        if count := stopped[np.array(list(released))].sum():
            yield f"The release of {count:,} of its dies is void, as their tests changed. Release or scrap them anew."
