"""For commands that work on the database and the file store directly."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from waferscreen.access.callers import Caller
    from waferscreen.records import Record
    from waferscreen.runtime.service import Service


@contextmanager
def local_service() -> Iterator[tuple[Service, Caller]]:
    from waferscreen.access.callers import local_caller
    from waferscreen.runtime.service import open_service
    from waferscreen.runtime.settings import load_settings

    with open_service(load_settings()) as service:
        yield service, local_caller()


def print_records(records: Sequence[Record], *fields: str) -> None:
    rows = [list(fields), *([_cell(getattr(record, field)) for field in fields] for record in records)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    if isinstance(value, list):
        return ",".join(value)
    return "-" if value is None or value is False else "yes" if value is True else str(value)
