"""The options that choose stored lots, and the reading of a time."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from waferscreen.store.lots import LotChoice


def moment(text: str, time_of_day: time = time.min) -> datetime:
    """ISO 8601; UTC unless it gives an offset."""
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text), time_of_day, UTC)
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a time like 2031-04-30 or 2031-04-30T14:00+02:00.") from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def end_of(text: str) -> datetime:
    """A date alone includes its whole day."""
    return moment(text, time.max)


Lots = Annotated[list[str] | None, typer.Option("--lot", metavar="KEY", help="Only this lot. Can be repeated.")]
Since = Annotated[datetime | None, typer.Option(parser=moment, metavar="TIME", help="Lots that arrived from then on.")]
Until = Annotated[datetime | None, typer.Option(parser=end_of, metavar="TIME", help="Lots that had arrived by then.")]
Last = Annotated[int | None, typer.Option(min=1, metavar="N", help="The latest N of those lots.")]


def lot_choice(product: str, lots: Lots, since: Since, until: Until, last: Last) -> LotChoice:
    from waferscreen.store.lots import LotChoice

    return LotChoice(product, tuple(lots or ()), since, until, last)
