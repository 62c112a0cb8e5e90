"""Which of a product's stored lots to work on."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from waferscreen.errors import NotFoundError
from waferscreen.store.database import Connection, Row
from waferscreen.store.tables import wafers


@dataclass(frozen=True)
class LotChoice:
    """Always whole lots. A lot's time is when its first wafer arrived."""

    product: str
    lot_keys: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None
    last: int | None = None


def chosen_lots(
    connection: Connection, choice: LotChoice, wanted: Callable[[Row], bool] = lambda _: True
) -> list[list[int]]:
    """The ids of each lot's `wanted` wafers, oldest lot first. A lot with none does not count."""
    query = sa.select(*wafers.c["id", "lot_key", "received_at", "status"])
    query = query.where(wafers.c.product == choice.product).order_by(wafers.c.received_at, wafers.c.id)
    if choice.lot_keys:
        query = query.where(wafers.c.lot_key.in_(choice.lot_keys))
    lots: dict[str, tuple[datetime, list[int]]] = {}
    for wafer in connection.execute(query):
        _, members = lots.setdefault(wafer.lot_key, (wafer.received_at, []))
        members.extend([wafer.id] if wanted(wafer) else [])
    if unknown := [lot_key for lot_key in choice.lot_keys if lot_key not in lots]:
        raise NotFoundError(f"Product {choice.product} has no lot {', '.join(unknown)}.")
    found = [members for arrived, members in lots.values() if members and _in_period(choice, arrived)]
    return found[-choice.last :] if choice.last else found


def _in_period(choice: LotChoice, time: datetime) -> bool:
    return (choice.since is None or choice.since <= time) and (choice.until is None or time < choice.until)
