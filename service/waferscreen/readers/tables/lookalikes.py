"""Refuses a table in which a column of unknown name seems to hold the coordinates, wafer or verdict that it lacks."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from waferscreen.readers.tables.cells import BLANKS, FAIL_WORDS, PASS_WORDS, Column
from waferscreen.readers.tables.columns import MAPPING_HINT, VAGUE_VERDICT, plain
from waferscreen.readers.tables.lines import is_whole
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Wafer

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_OTHER_AXIS = {"x": "y", "col": "row", "column": "row"}
_VERDICTS = PASS_WORDS | FAIL_WORDS


def suspects(names: Mapping[int, str], roles: set[str]) -> dict[int, str]:
    """The columns that would be ids if they held whole numbers, with what each looks like."""
    found: dict[int, str] = {}
    if "die_x" not in roles:
        found |= dict.fromkeys(_axis_pairs(names), "a coordinate")
    if "wf_key" not in roles:
        found |= {at: "the wafer" for at, name in names.items() if "wafer" in name.casefold()}
    if roles.isdisjoint(("passed", "hard_bin", "soft_bin")):
        found |= {at: "the verdict" for at, name in names.items() if VAGUE_VERDICT.fullmatch(plain(name))}
    return found


def check_suspect(column: Column, looks_like: str) -> None:
    texts = _filled(column)
    if texts and (texts <= {"0", "1"} if looks_like == "the verdict" else all(map(is_whole, texts))):
        raise InputError(f"column {column.name!r} looks like {looks_like}; {MAPPING_HINT}.")


def check_no_unread_fails(column: Column, dies: Wafer) -> None:
    """A column of passes and fails must not fail a die that would otherwise pass."""
    start = Column(column.name, column.cells[:100], column.place)  # Most columns are ruled out at little cost.
    if _filled(start) <= _VERDICTS and (texts := _filled(column)) <= _VERDICTS and texts != {"f"}:
        fails = column.parsed(lambda text: text.casefold() in FAIL_WORDS, np.bool_, "") & dies.passed
        if fails.any():
            column.refuse(int(np.argmax(fails)), f"looks like the verdict; {MAPPING_HINT}")


def _filled(column: Column) -> set[str]:
    return {text.casefold() for text in column.distinct[0].to_pylist() if text not in BLANKS}


def _axis_pairs(names: Mapping[int, str]) -> Iterator[int]:
    """Columns such as `Stage_X`, where there is also a `Stage_Y`."""
    words = {at: tuple(map(str.casefold, _WORDS.findall(name))) for at, name in names.items()}
    known = set(words.values())
    for at, own in words.items():
        if (other := tuple(_OTHER_AXIS.get(word, word) for word in own)) != own and other in known:
            yield at
