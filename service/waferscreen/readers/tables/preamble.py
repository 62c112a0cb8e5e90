"""The lot, the setup and the test time, from the `key, value` lines around a table."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from waferscreen.readers.dies import Names, one_line
from waferscreen.readers.tables.columns import any_of, is_guess, plain, role_of
from waferscreen.readers.tables.lines import Row, extent
from waferscreen.readers.tables.times import read_time
from waferscreen_model.wafer import Setup

_Facts = list[tuple[str, str]]

_START = "(test|[a-z]*(start|begin|beginning))?"
_KEYS = any_of(
    {
        "part_type": "parttype?|device(name)?",
        "program": "program(name)?|testprogram|job(name?)?",
        "revision": "(program)?revision|(program|job)rev",
        "insertion": "insertion|testcode?|teststep",
        "temperature": "(test|tst)?temp(erature)?",
        "flat": "(wafer)?flat|notch",
        "date": f"{_START}date(time)?|timestamp",
        "time": f"{_START}time|startt",
    }
)
_SIDES = {"up": "up", "top": "up", "right": "right", "down": "down", "bottom": "down", "left": "left"}
_TIME_OF_DAY = re.compile(r"\d:\d\d")


def wafer_names(lines: Sequence[Row], mapping: Mapping[str, str]) -> Names:
    facts = sorted(_facts(lines), key=lambda fact: is_guess(fact[0]))
    return Names(*(next((text for key, text in facts if role_of(key, mapping) == role), "") for role in Names._fields))


def read_setup(lines: Sequence[Row]) -> Setup:
    facts = ((_kind(key), text) for key, text in reversed(_facts(lines)))
    found: dict[str, Any] = {kind: text for kind, text in facts if kind and kind not in ("date", "time")}
    found["flat"] = _SIDES.get(found.get("flat", "").casefold())
    return Setup(**found)


def start_time(lines: Sequence[Row]) -> tuple[float, bool]:
    """As `read_time` gives it. A date with no time of day could put a retest before its first test, so it is none."""
    facts = [(_kind(key), text) for key, text in _facts(lines)]
    date = next((text for kind, text in facts if kind == "date"), "")
    time = next((text for kind, text in facts if kind == "time" and _TIME_OF_DAY.search(text)), "")
    day = re.sub(r"[ T]00:00:00$", "", date)  # as a spreadsheet shows a date
    moments = (read_time(text) for text in (f"{day} {time}", date, time) if _TIME_OF_DAY.search(text))
    return next((moment for moment in moments if moment), (math.nan, False))


def _kind(key: str) -> str | None:
    found = _KEYS.fullmatch(plain(key))
    return found.lastgroup if found else None


def _facts(lines: Sequence[Row]) -> _Facts:
    """The pairs within each line, or a line of keys with the line of their values."""
    facts: _Facts = []
    rows = iter(lines)
    for row in rows:
        keys = [text for text in row[:2] if ":" not in text and (_kind(text) or role_of(text, {}) in Names._fields)]
        facts += zip(row, next(rows, ()), strict=False) if len(keys) == 2 else _pairs(row)
    return [(key, one_line(text)) for key, text in facts if text]


def _pairs(row: Row) -> Iterator[tuple[str, str]]:
    cells = iter(row[: extent(row)])
    for text in cells:
        key, *value = re.split(r"\s*[:=,;\t]\s*", text, maxsplit=1)
        if key:
            yield key, "".join(value) or next(cells, "")
