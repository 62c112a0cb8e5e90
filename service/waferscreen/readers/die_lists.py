"""A list of dies as a person keeps it in a spreadsheet. Columns that name no die are ignored, and no row is dropped."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice

from waferscreen.readers.containers import Body, Unwrapper, Upload, errors_named
from waferscreen.readers.dies import tidy_name
from waferscreen.readers.formats import FORMATS
from waferscreen.readers.options import ReadOptions
from waferscreen.readers.tables.cells import BLANKS, unescape_formula
from waferscreen.readers.tables.columns import is_guess, plain, role_of
from waferscreen.readers.tables.workbook import visible_sheets
from waferscreen.readers.text import as_utf8
from waferscreen_model.confirmed import DieId
from waferscreen_model.errors import InputError, LimitError

Rows = Iterator[Sequence[str]]

_ID_ROLES = ("lot_key", "sublot", "wf_key", "die_x", "die_y", "part_id")
_REMARKS = dict.fromkeys(("source", "foundby", "foundat", "foundin", "origin"), "source") | dict.fromkeys(
    ("comment", "comments", "note", "notes", "remark", "remarks", "description"), "comment"
)
_MOST_TITLE_ROWS = 100
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class ListedDie:
    """Each cell as text; blank where the row or the file lacks it."""

    place: str
    lot_key: str = ""
    sublot: str = ""
    wf_key: str = ""
    die_x: str = ""
    die_y: str = ""
    part_ids: tuple[str, ...] = ()
    """From every column that could hold one, such as Serial and Part No, the likeliest first."""
    source: str = ""
    comment: str = ""

    @property
    def position(self) -> tuple[int, int] | None:
        if not (self.die_x or self.die_y):
            return None
        axes = (axis.replace("\N{MINUS SIGN}", "-").replace(",", ".") for axis in (self.die_x, self.die_y))
        with suppress(ValueError):
            x, y = map(float, axes)
            if all(axis.is_integer() and abs(axis) < 2**31 for axis in (x, y)):
                return int(x), int(y)
        raise InputError("The coordinates must be two whole numbers.")


def read_die_list(uploads: Sequence[Upload], options: ReadOptions) -> list[ListedDie]:
    unwrapper, most = Unwrapper(FORMATS, options.limits), options.limits.dies
    listed: list[ListedDie] = []
    for body in (body for upload in uploads for body in unwrapper.bodies(upload)):
        with errors_named(body.name):
            found = list(islice(_dies_in(body, options), most + 1))
            if not found:
                raise InputError("no dies are listed under a header with both `die_x` and `die_y`, or with `part_id`.")
        listed += [replace(die, place=f"{body.name}, {die.place}") for die in found]
        if len(listed) > most:
            raise LimitError(f"The list has more than the limit of {most:,} rows; split it.")
    return listed


def die_ids(listed: Iterable[ListedDie]) -> tuple[DieId, ...]:
    """To find the dies in tester files by, each once."""
    ids = []
    for die in listed:
        with errors_named(die.place):
            if not (die.position or die.part_ids):
                raise InputError("a confirmed failure needs die_x and die_y, or a part_id, to name its die.")
            place = (*die.position, "") if die.position else (None, None, die.part_ids[0])
        ids.append(DieId(die.lot_key, die.wf_key, *place))
    return tuple(dict.fromkeys(ids))


def _dies_in(body: Body, options: ReadOptions) -> Iterator[ListedDie]:
    if body.kind == "csv":
        yield from dies_under_header(_csv_rows(body, options.columns), options.columns, "row")
    elif body.kind == "xlsx":
        for name, rows in visible_sheets(body, options):
            yield from dies_under_header(rows, options.columns, f"sheet {name!r}, row")
    else:
        yield from _from_data_file(body, options)


def _from_data_file(body: Body, options: ReadOptions) -> Iterator[ListedDie]:
    for wafer in FORMATS[body.kind].read(body, replace(options, needs_tests=False)):
        for row, (located, part_id) in enumerate(zip(wafer.located, wafer.part_id, strict=True)):
            x, y = (str(axis[row]) if located else "" for axis in (wafer.die_x, wafer.die_y))
            place = f"die {row + 1} of wafer {wafer.wf_key!r}"
            yield ListedDie(place, wafer.lot_key, wafer.sublot, wafer.wf_key, x, y, (part_id,) if part_id else ())


def _csv_rows(body: Body, mapping: Mapping[str, str]) -> Rows:
    """Split by the separator that shows the most id columns."""
    text = as_utf8(body.path.read_bytes()).decode()

    def rows(separator: str, strict: bool = False) -> Rows:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            yield from reader
        except csv.Error as error:
            raise InputError(f"line {reader.line_num} cannot be read ({error}); look for an unclosed quote.") from None

    def merit(separator: str) -> int:
        return max((_merit(row, mapping) for row in islice(rows(separator), _MOST_TITLE_ROWS)), default=0)

    return rows(max(_SEPARATORS, key=merit), strict=True)


def dies_under_header(rows: Rows, mapping: Mapping[str, str], row_word: str) -> Iterator[ListedDie]:
    """Nothing where no row is a header, as on a sheet of notes."""
    head = list(islice(rows, _MOST_TITLE_ROWS))
    header = max(head, key=lambda row: _merit(row, mapping), default=())
    if not _merit(header, mapping):
        return
    columns, start = _columns(header, mapping), head.index(header)
    for number, row in enumerate(chain(head[start:], rows), start + 1):
        if row != header and any(map(str.strip, row)):
            cells = {role: _cells(row, places) for role, places in columns.items()}
            part_ids, comment = tuple(cells.pop("part_id", ())), " ".join(cells.pop("comment", ()))
            texts = {role: "".join(filled) for role, filled in cells.items()}
            yield ListedDie(f"{row_word} {number}", **texts, part_ids=part_ids, comment=comment)


def _role(name: str, mapping: Mapping[str, str]) -> str | None:
    role = role_of(tidy_name(name), mapping)
    return role if role in _ID_ROLES else _REMARKS.get(plain(name))


def _merit(row: Sequence[str], mapping: Mapping[str, str]) -> int:
    """How many of our columns the row names; none unless they are enough to find a die."""
    roles = {_role(cell, mapping) for cell in row} - {None}
    return len(roles) if "part_id" in roles or roles >= {"die_x", "die_y"} else 0


def _columns(header: Sequence[str], mapping: Mapping[str, str]) -> dict[str, list[int]]:
    columns: dict[str, list[int]] = {}
    for place, name in enumerate(header):
        if role := _role(name, mapping):
            columns.setdefault(role, []).append(place)
    for role in columns.keys() - {"part_id", "comment"}:
        usual = [place for place in columns[role] if not is_guess(header[place])] or columns[role]
        places = [place for place in usual if plain(header[place]) == plain(role)] or usual
        if len(places) > 1:
            raise InputError(f"both {header[places[0]]!r} and {header[places[1]]!r} could be {role}; rename one.")
        columns[role] = places
    columns.get("part_id", []).sort(key=lambda place: is_guess(header[place]))
    return columns


def _cells(row: Sequence[str], places: Sequence[int]) -> list[str]:
    cells = (tidy_name(unescape_formula(row[place])).replace("\0", "") for place in places if place < len(row))
    # A spreadsheet keeps leading zeros for a cell written as ="01" or '01.
    return [re.sub(r"""^="(.*)"$|^'(?=\d)""", r"\1", cell) for cell in cells if cell not in BLANKS]
