"""When each die was tested, as seconds since the epoch. A time with no zone is the tester's own, as in STDF."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from waferscreen.readers.tables.cells import BLANKS, NUMBER, Column
from waferscreen.readers.tables.columns import MAPPING_HINT
from waferscreen_model.wafer import Doubles, Mask

_DAY_AND_MONTH = r"(\d{1,2})[./-](\d{1,2})[./-]\d{4}"
_TIME_OF_DAY = re.compile(r"\d{1,2}:\d\d[:.\d]*( ?[AP]M)?").fullmatch
_SPREADSHEET_DAYS, _SPREADSHEET_EPOCH_DAY = (30_000, 70_000), 25_569
_LAST_SECOND = 1e10
_TIME = np.dtype([("seconds", np.float64), ("local", np.bool_)])
_PROBLEM = f"is not a clear date and time; write it as 2026-01-31T14:05:00, or {MAPPING_HINT}"


def read_times(column: Column) -> tuple[Doubles, Mask]:
    """The times, and which of them are local."""
    stamps = _as_timestamps(column.cells)
    if stamps is not None:
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[stamps.type.unit]
        times = stamps.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy() / per_second
        local = np.full(len(times), stamps.type.tz is None)
    else:
        day_first = _day_first(column.distinct[0].to_pylist())
        parsed = column.parsed(lambda text: _seconds(text, day_first), _TIME, _PROBLEM)
        times, local = parsed["seconds"].copy(), parsed["local"]
    if (wrong := np.abs(times) > _LAST_SECOND).any():
        column.refuse(int(np.argmax(wrong)), _PROBLEM)
    return np.asarray(times), local & ~np.isnan(times)


def read_time(text: str) -> tuple[float, bool] | None:
    """One time and whether it is local; None if it is not clear."""
    with suppress(ValueError, OverflowError):
        seconds, local = _seconds(text, _day_first([text]))
        return (seconds, local) if abs(seconds) <= _LAST_SECOND else None
    return None


def _as_timestamps(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The quick way, for a column of timestamps or of ISO 8601 throughout."""
    if pa.types.is_timestamp(cells.type):
        return cells
    for zone in ("UTC", None) if cells.type == pa.string() else ():
        with suppress(pa.ArrowInvalid):
            cells[:1].cast(pa.timestamp("us", zone))  # a failure is slow on a whole column
            return pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.timestamp("us", zone))
    return None


def _day_first(texts: list[str]) -> bool | None:
    """Whether dates such as 01/02/2026 start with the day, if others in the column settle it."""
    dates = [found for text in texts if (found := re.search(_DAY_AND_MONTH, text))]
    first, second = (any(int(date[field]) > 12 for date in dates) for field in (1, 2))
    return None if first == second else first


def _seconds(text: str, day_first: bool | None) -> tuple[float, bool]:
    if text in BLANKS or _TIME_OF_DAY(text):
        return math.nan, False
    if re.match(NUMBER, text) and not re.fullmatch(r"20\d{6}(\d{6})?", text):
        return _from_number(float(text))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _from_words(text, day_first)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), moment.tzinfo is None


def _from_number(number: float) -> tuple[float, bool]:
    if _SPREADSHEET_DAYS[0] < number < _SPREADSHEET_DAYS[1]:
        return round((number - _SPREADSHEET_EPOCH_DAY) * 86_400, 3), True
    return number / 1000 if number > _LAST_SECOND else number, False


def _from_words(text: str, day_first: bool | None) -> datetime:
    date = re.search(_DAY_AND_MONTH, text)
    if len(text) > 64 or not re.search(r"\d{4}", text) or (date and day_first is None and int(date[1]) != int(date[2])):
        raise ValueError(text)
    start = datetime(1970, 1, 1)  # noqa: DTZ001  It would lend its zone to a time that has none.
    moment: datetime = parser.parse(text, default=start, dayfirst=bool(date and day_first), tzinfos=_offset_seconds)
    return moment


def _offset_seconds(zone: str | None, offset: int | None) -> int | None:
    """A zone's abbreviation is not enough: CST is in China and in Texas."""
    if zone and offset is None:
        raise ValueError(zone)
    return offset
