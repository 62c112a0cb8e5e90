"""Tells a table's rows of dies from its notes: the labelled rows about the tests, and the lines after the last die.

A note starts with a word and lacks the ids that the dies have. In doubt a row is a die, and is then read or refused.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from waferscreen.readers.tables.cells import ANY_NUMBER, BLANKS, VERDICT_WORDS
from waferscreen.readers.tables.columns import DIE_ROLES, any_of, plain, role_of

Row = Sequence[str]

is_number = re.compile(ANY_NUMBER).match
is_whole = re.compile(r"[-+]?\d+([.,]0+)?").fullmatch

_LIMIT = "(spec|test)?({0})(spec|test)?(limits?|lim|spec)|(limit|lim|spec)({0})|({1})"
_LABELS = any_of(
    {
        "unit": "(test|limit)?units?|uom",
        "low": _LIMIT.format("l|lo|low|lower|min", "lo|low|lower|lol|lowl|ll|lsl|ltl"),
        "high": _LIMIT.format("h|u|hi|high|up|upper|max", "hi|high|upper|hil|highl|ul|hl|usl|utl"),
        "min": "min|minimum",
        "max": "max|maximum",
        "signed": "limits?|spec",
        "number": "(tests?|item|param|parameter)(no|num|number|nr|id)",
        "name": "(tests?|items?|testitems?|params?|parameters?)(names?|txt|text)?|names?",
        "pin": "pins?(names?)?",
    }
)
_OTHER_LABELS = re.compile(
    r"(grand|sub)?totals?|sum|mean|average|avg|median|std?dev|std|sigma|cpk?|range|yield|(fail|pass)?count|fails?"
    r"|(bias|force|cond|condition)\d*|(soft|hard|fail|sw|hw)?bin|end|eof|endof\w+"
)
_TOTAL = re.compile(r"(?i)(grand |sub)?totals?|sum|mean|average").fullmatch
_NUMBERED_ROLES = ("die_x", "die_y", "site", "hard_bin", "soft_bin")
_LONGEST_LABEL = 32
_MOST_NOTES = 100


def extent(row: Row) -> int:
    """How many cells there are up to the last that is filled."""
    return next((index + 1 for index in reversed(range(len(row))) if row[index].strip()), 0)


def cell(row: Row, at: int) -> str:
    """Blank for any of the words for a gap, and beyond the row's end."""
    return row[at] if at < len(row) and row[at] not in BLANKS else ""


def first_cell(row: Row) -> tuple[int, str]:
    return next(((at, text) for at, text in enumerate(row) if text not in BLANKS), (0, ""))


def is_wordy(text: str) -> bool:
    """As a label is, and an id such as `A17` is not."""
    return " " in text or not any(map(str.isdigit, text))


def label_kind(text: str) -> str | None:
    """What a row with this label says of each test."""
    found = len(text) <= _LONGEST_LABEL and _LABELS.fullmatch(plain(re.sub(r"\(.*\)", "", text).replace("#", "no")))
    return found.lastgroup if found else None


def id_roles(row: Row, mapping: Mapping[str, str]) -> dict[int, str]:
    """The id columns that this row would name if it were the header."""
    return {
        at: role
        for at, text in enumerate(row)
        if (len(text) <= _LONGEST_LABEL and text[:1] not in "-0123456789") or text in mapping
        if (role := role_of(text, mapping)) in DIE_ROLES
    }


@dataclass(frozen=True)
class DieShape:
    """What a table's rows of dies look like."""

    ids: Mapping[int, str]
    example: Row

    @classmethod
    def of(cls, ids: Mapping[int, str], rows: Sequence[Row]) -> Self:
        """From the rows below the header: the first of those with the most ids is a die."""

        def merit(row: Row) -> tuple[bool, int, bool]:
            at, label = first_cell(row)
            return not _is_known(label), len(cls(ids, row)._ids_in(row) - {at}), not is_wordy(label)

        return cls(ids, max(filter(any, rows[:_MOST_NOTES]), key=merit, default=()))

    def is_note(self, row: Row) -> bool:
        at, label = first_cell(row)
        if is_number(label):
            return False
        named, usual = self._ids_in(row) - {at}, self._usual_ids - {at}
        displaces_number, like_example = bool(is_number(cell(self.example, at))), label == cell(self.example, at)
        if not label or label.endswith(":"):
            return bool(label or usual)
        if _is_known(label):  # though a lot may be called HIGH, and a long table's test Max
            is_die = usual <= named if usual else like_example and self.ids.get(at) == "lot_key"
            is_total = _TOTAL(label) and not like_example and (at in self.ids or not self._has_results(row))
            return displaces_number or not is_die or bool(is_total)
        if like_example:
            return False
        if self._has_results(row):
            return bool(usual) and not named and (displaces_number or is_wordy(label))
        if not usual:
            return displaces_number and is_wordy(label) and (at in self.ids or " " in label)
        return not named or (is_wordy(label) and (displaces_number or 2 * len(named) < len(usual)))

    def leading_notes(self, rows: Sequence[Row]) -> int:
        """How many of the rows below the header come before the first die."""
        count = 0
        for index, row in enumerate(rows[:_MOST_NOTES]):
            only_words = not (self._has_results(row) or self._ids_in(row)) and row is not self.example
            if only_words or self.is_note(row):
                # A row of unknown label is a note too, if one of units or limits follows it.
                count = index + 1 if index == count or label_kind(first_cell(row)[1]) else count
            elif row is self.example or not is_wordy(first_cell(row)[1]):
                break
        return count

    def trailing_notes(self, backwards: Iterable[Row]) -> int:
        """How many of the last rows follow the last die: the first note after a whole die, and all after it."""
        count = 0
        for seen, row in enumerate(backwards, 1):
            if any(row) and self.is_note(row):
                count = seen
            elif self._is_whole_die(row):
                return count
        return 0

    def _is_whole_die(self, row: Row) -> bool:
        has_ids = self._usual_ids <= self._ids_in(row) or extent(row) == extent(self.example)
        return has_ids and (self._has_results(row) or not self._has_results(self.example))

    @cached_property
    def _usual_ids(self) -> set[int]:
        return self._ids_in(self.example)

    def _ids_in(self, row: Row) -> set[int]:
        """The id columns in which the row has something that could be such an id."""
        label = first_cell(row)[1]
        filler = label if _is_known(label) else ""  # Some testers repeat a label in every id column.
        return {at for at, role in self.ids.items() if (text := cell(row, at)) != filler and _fits(text, role)}

    def _has_results(self, row: Row) -> bool:
        return any(is_number(text) for at, text in enumerate(row) if at not in self.ids)


def _is_known(label: str) -> bool:
    return bool(label_kind(label) or _OTHER_LABELS.fullmatch(plain(label)))


def _fits(text: str, role: str) -> bool:
    if role in _NUMBERED_ROLES:
        return bool(is_whole(text))
    return text.casefold() in VERDICT_WORDS or bool(is_whole(text)) if role == "passed" else bool(text)
