"""Finds the header, the rows about the tests and the first die among the first rows of a CSV file or a worksheet."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from waferscreen.readers.tables.headings import read_headings
from waferscreen.readers.tables.lines import (
    DieShape,
    Row,
    extent,
    first_cell,
    id_roles,
    is_number,
    is_wordy,
    label_kind,
)
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Spec

_MOST_HEAD_ROWS = 1000
_WIDE_ROW, _ENOUGH_WIDE_DIES, _MOST_WIDE_ROWS = 30, 16, 100
_SAMPLE_DIES = 8
_OF_ONE_DIE = {"die_x", "die_y", "part_id", "site", "hard_bin", "soft_bin"}


@dataclass(frozen=True)
class TableLayout:
    preamble: Sequence[Row]
    names: list[str]
    specs: dict[str, Spec]
    no_tests: set[int]
    """The columns of labels and of the tester's bookkeeping."""
    first_die: int
    """How many rows come before the first die."""
    shape: DieShape
    mirrored: int
    """How many of the first columns `shape` has in reverse, so that its ids and labels come before its tests."""

    def trailing_notes(self, backwards: Iterable[Row]) -> int:
        return self.shape.trailing_notes(_turned(row, self.mirrored) for row in backwards)

    def both_ways(self, notes: Sequence[Row]) -> list[Row]:
        return [*notes, *(_turned(row, self.mirrored) for row in notes if self.mirrored)]


def head_of(rows: Iterable[Row]) -> list[Row]:
    """Enough of the first rows to hold the longest preamble and a few dies."""
    head: list[Row] = []
    labels: list[str] = []
    for row in rows:
        head.append([cell.strip() for cell in row])
        if extent(row) > _WIDE_ROW:
            labels.append(first_cell(head[-1])[1])
            dies = len(labels) - sum(map(is_wordy, set(labels)))
            if dies == _ENOUGH_WIDE_DIES or len(labels) == _MOST_WIDE_ROWS:
                break
        if len(head) == _MOST_HEAD_ROWS:
            break
    return head


def roles_in(row: Row, mapping: Mapping[str, str]) -> set[str]:
    return set(id_roles(row, mapping).values())


def find_header(head: Sequence[Row], mapping: Mapping[str, str]) -> int:
    """The first row that names the most id columns and, alone or with the row beside it, is as wide as the dies'."""
    filled = [index for index, row in enumerate(head) if any(row)]
    if not filled:
        raise InputError("the file is empty.")
    widths = sorted(extent(head[index]) for index in filled[-5:])

    def merit(index: int) -> tuple[bool, int, bool, bool, int, int]:
        row, ids = head[index], id_roles(head[index], mapping)
        found = set(ids.values())
        # A row with numbers is most likely a die, whose verdict may well be the word Pass.
        plain_header = len(found) > 2 or found == {"die_x", "die_y"} or (len(found) == 2 and ids.keys() >= {0, 1})
        found = found if plain_header or not any(map(is_number, row)) else set()
        only_ids = len(found) > 1 or (bool(found) and len(ids) == extent(row))
        width = max(map(extent, head[max(index - 1, 0) : index + 2] if only_ids else [row]))
        wide, several = width >= widths[len(widths) // 2], len(found) > 1
        return wide and bool(found), len(found & _OF_ONE_DIE) * (wide or several), several, wide, len(found), -index

    # Wide rows are slow to look through, so the search stops at one that names both coordinates.
    wide = [index for index in filled if len(head[index]) > _WIDE_ROW]
    last = next((index for index in wide if roles_in(head[index], mapping) >= {"die_x", "die_y"}), filled[-1])
    return max((index for index in filled if index <= last), key=merit)


def find_layout(head: Sequence[Row], mapping: Mapping[str, str]) -> TableLayout:
    at = find_header(head, mapping)
    mirrored = _columns_to_mirror(head, at, mapping)
    rows = [_turned(row, mirrored) for row in head]
    above, header, below = rows[:at], rows[at], rows[at + 1 :]
    ids = id_roles(header, mapping)
    fractions = [name for name in header if is_number(name) and not name.isdigit()]
    if fractions and not set(ids.values()) - {"passed"}:
        raise InputError(
            f"the first full row holds numbers such as {fractions[0]}; add a header that names the columns."
        )
    shape = DieShape.of(ids, below)
    notes = shape.leading_notes(below)
    headings = read_headings(above, header, below[:notes], sample_of(below[notes:]), shape, mapping)
    no_tests = {mirrored - 1 - column if column < mirrored else column for column in range(headings.first_test)}
    names = list(_turned(headings.names, mirrored))
    return TableLayout(head[:at], names, headings.specs, no_tests, at + 1 + notes, shape, mirrored)


def _columns_to_mirror(head: Sequence[Row], header: int, mapping: Mapping[str, str]) -> int:
    """Where the tests stand before the ids, their labels follow them. All up to the last id or label is then turned."""
    ids = list(id_roles(head[header], mapping)) or [0]
    for row in [*head[:header][-2:], *head[header + 1 : header + 3]] if ids[0] else ():
        labels = [at for at, text in enumerate(row[: ids[-1] + 2]) if label_kind(text)]
        if labels and first_cell(row)[0] < min(labels[0], ids[0]):
            width = max(ids[-1], labels[-1]) + 1
            if ids[0] > extent(row) - width:
                return width
    return 0


def _turned(row: Row, columns: int) -> Row:
    return [*reversed([*row, *[""] * columns][:columns]), *row[columns:]] if columns else row


def sample_of(dies: Iterable[Row]) -> list[Row]:
    return [row for row in dies if any(row)][:_SAMPLE_DIES]
