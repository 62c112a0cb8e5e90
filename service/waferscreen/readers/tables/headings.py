"""The tests' names, units and limits, from the header and the labelled rows above and below it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from waferscreen.readers.dies import one_line, repeat_name, tidy_name
from waferscreen.readers.tables.cells import unescape_formula
from waferscreen.readers.tables.limit_cells import is_unit, read_spec
from waferscreen.readers.tables.lines import DieShape, Row, cell, extent, first_cell, is_number, label_kind
from waferscreen_model.wafer import Spec


@dataclass(frozen=True)
class Headings:
    names: list[str]
    specs: dict[str, Spec]
    first_test: int
    """The columns before this one hold ids, the rows' labels and the tester's bookkeeping."""


@dataclass(frozen=True)
class _Labelled:
    kind: str
    start: int
    """The first column after the label."""
    row: Row

    def __getitem__(self, at: int) -> str:
        return cell(self.row, at) if at >= self.start else ""


def read_headings(
    above: Sequence[Row],
    header: Row,
    below: Sequence[Row],
    dies: Sequence[Row],
    shape: DieShape,
    mapping: Mapping[str, str],
) -> Headings:
    found = [
        *(one for row in below if (one := _labelled(row, shape))),
        *(one for row in reversed(above) if (one := _labelled(row, shape)) and _spans_tests(one, header, shape)),
        *_unlabelled(above, header, below, shape),
    ]
    rows = {one.kind: one for one in reversed(found) if one.kind != "name" or _names_tests(one, header, shape)}
    first_test = max((one.start for one in rows.values()), default=0)
    if naming := rows.get("name"):
        first_test = max(first_test, next(at for at in range(len(naming.row)) if naming[at] and at not in shape.ids))
        # The header's own cells are then free to hold something else.
        if own := _labelled(header, shape) or _as_units(header, shape):
            rows.setdefault(own.kind, own)
    names = _names(header, rows, shape, mapping)
    return Headings(names, _specs(names, rows, dies, shape), first_test)


def _labelled(row: Row, shape: DieShape) -> _Labelled | None:
    """The label is the row's first cell, or stands in any column up to the one after the ids."""
    places = [first_cell(row)[0], *range(min(max(shape.ids, default=-1) + 2, len(row)))]
    for at in places:
        if kind := label_kind(cell(row, at)):
            start = next((after for after in range(at, len(row)) if row[after] != row[at]), len(row))
            numbered = kind == "name" and all(map(is_number, filter(None, row[start:])))
            return _Labelled("number" if numbered else kind, start, row)
    return None


def _spans_tests(found: _Labelled, header: Row, shape: DieShape) -> bool:
    """Unlike a line of the preamble, such as `Test,CP1`."""
    return (extent(found.row) > 2 or extent(header) < 2) and not any(found[at] for at in shape.ids)


def _names_tests(found: _Labelled, header: Row, shape: DieShape) -> bool:
    """Whether it names a column that the header does not, or most of them."""
    columns = [at for at in range(found.start, max(extent(header), extent(found.row))) if at not in shape.ids]
    named = [at for at in columns if found[at]]
    return 2 * len(named) > len(columns) or any(not cell(header, at) for at in named)


def _unlabelled(above: Sequence[Row], header: Row, below: Sequence[Row], shape: DieShape) -> Iterator[_Labelled]:
    """Rows of words over the tests alone: the names where the header has none, and the units."""
    nameless = [at for at, text in enumerate(shape.example) if at and is_number(text) and not cell(header, at)]
    for index, row in enumerate([*above, *below]):
        words, start = _over_numbers(row, shape), first_cell(row)[0]
        if not words or any(cell(row, at) for at in shape.ids) or _labelled(row, shape):
            continue
        if any(text[0] in "-+.<>0123456789" for text in words) or not (start or index >= len(above)):
            continue
        if nameless and not all(map(is_unit, words)):
            yield _Labelled("name", 0, row)
        elif all(map(is_unit, words)) or (index >= len(above) and cell(row, start) in words):
            yield _Labelled("unit", 0, row)


def _as_units(header: Row, shape: DieShape) -> _Labelled | None:
    words = _over_numbers(header, shape)
    return _Labelled("unit", 0, header) if words and all(map(is_unit, words)) else None


def _over_numbers(row: Row, shape: DieShape) -> list[str]:
    """The row's cells in the columns that may be tests."""
    results = ((at, cell(shape.example, at)) for at in range(len(row)) if at not in shape.ids)
    return [row[at] for at, result in results if cell(row, at) and (is_number(result) or not result)]


def _names(header: Row, rows: Mapping[str, _Labelled], shape: DieShape, mapping: Mapping[str, str]) -> list[str]:
    """A name that repeats gets its pin, then its number, and last its place among the repeats."""
    name, pin, number = (rows.get(kind, _Labelled(kind, 0, ())) for kind in ("name", "pin", "number"))
    own = [*header, *[""] * len(name.row), *[""] * len(number.row)]
    names = [
        tidy_name(unescape_formula(own[at] if at in shape.ids else name[at] or own[at] or number[at]))
        for at in range(max(map(extent, (header, name.row, number.row))))
    ]
    tests = [at for at, text in enumerate(names) if text and at not in shape.ids and mapping.get(text) != "ignore"]
    for row, form in ((pin, "{name}:{more}"), (number, "{more}:{name}")):
        uses = Counter(names)
        for at in (at for at in tests if row[at] and uses[names[at]] > 1):
            names[at] = form.format(name=names[at], more=row[at])
    earlier: Counter[str] = Counter()
    for at in tests:
        earlier[text := names[at]] += 1
        names[at] = repeat_name(text, earlier[text] - 1)
    return names


def _specs(names: list[str], rows: Mapping[str, _Labelled], dies: Sequence[Row], shape: DieShape) -> dict[str, Spec]:
    """Min and Max are limits only where no row is called one; beside such rows they are statistics."""
    if not rows.keys() - {"name", "pin", "number"}:
        return {}
    sides = ("low", "high") if rows.keys() & {"low", "high"} else ("min", "max")
    unit, low, high, signed = (rows.get(kind, _Labelled(kind, 0, ())) for kind in ("unit", *sides, "signed"))
    has_points = any("." in text and is_number(text) for text in shape.example)
    specs = {}
    for at, name in enumerate(names):
        least, most = (signed[at] if re.match(signs, signed[at]) else "" for signs in ("[>≥]", "[<≤]"))
        results = (cell(die, at) for die in dies)
        specs[name] = read_spec(name, one_line(unit[at]), (low[at] or least, high[at] or most), results, has_points)
    return specs
