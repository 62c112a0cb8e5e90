"""Every row that has arrived for one wafer, in order of arrival, with nothing merged or dropped."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from waferscreen_model.errors import InputError
from waferscreen_model.insertion import check_same_insertion
from waferscreen_model.names import name_key
from waferscreen_model.spec_limits import widest_limits
from waferscreen_model.wafer import DIE_COLUMNS, Indices, Setup, Spec, Wafer

ORIENTATION = ("flat", "x_grows", "y_grows")


@dataclass(frozen=True)
class Source:
    """What one file says about the rows that it has of the wafer."""

    rows: int
    setup: Setup
    sublot: str
    marked_retest: bool
    ambiguous: bool
    """The rows fit another wafer of this name just as well."""


@dataclass(frozen=True, eq=False)
class AttemptLog:
    rows: Wafer
    sources: tuple[Source, ...]

    @classmethod
    def of(cls, rows: Wafer, ambiguous: bool = False) -> Self:
        """From a wafer as one file has it."""
        return cls(rows, (Source(len(rows), rows.setup, rows.sublot, rows.marked_retest, ambiguous),))

    @property
    def source_of_row(self) -> Indices:
        return np.repeat(np.arange(len(self.sources)), [source.rows for source in self.sources])


def wafer_key(wafer: Wafer, unique_part_ids: bool | None) -> tuple[str, str] | None:
    """What the pieces of one wafer share across files. None where a blank id leaves that unknown."""
    named = wafer.lot_key and wafer.wf_key
    if named or (not wafer.located.any() and (wafer.lot_key or unique_part_ids)):
        return name_key(wafer.lot_key), name_key(wafer.wf_key)
    return None


def joined(logs: Sequence[AttemptLog]) -> AttemptLog:
    """The logs one after the other, under the names of the first."""
    if len(logs) == 1:
        return logs[0]
    pieces, sources = [log.rows for log in logs], tuple(source for log in logs for source in log.sources)
    setup, specs = _joined_setup(sources, pieces[0].name), _joined_specs(pieces)
    tests = tuple(dict.fromkeys(test for piece in pieces for test in piece.tests))
    column_of = {test: column for column, test in enumerate(tests)}
    by_test, start = np.full((len(tests), sum(map(len, pieces))), np.nan, dtype=np.float32), 0
    for piece in pieces:
        by_test[[column_of[test] for test in piece.tests], start : start + len(piece)] = piece.values.T
        start += len(piece)
    dies: dict[str, Any] = {name: np.concatenate([getattr(piece, name) for piece in pieces]) for name in DIE_COLUMNS}
    sublot = next((source.sublot for source in sources if source.sublot), "")
    rows = replace(pieces[0], tests=tests, values=by_test.T, specs=specs, setup=setup, sublot=sublot, **dies)
    return AttemptLog(rows, sources)


def _joined_setup(sources: Sequence[Source], name: str) -> Setup:
    """The wafer lies as in the file with the most dies, so that a small reprobe cannot turn its map."""
    setup = Setup()
    for stated in dict.fromkeys(source.setup for source in sources):
        check_same_insertion(setup, stated, f"A later piece of {name}")
        setup = replace(setup, **{field: value for field, value in asdict(stated).items() if value})
    largest = max(sources, key=lambda source: source.rows).setup
    return replace(setup, **{field: getattr(largest, field) for field in ORIENTATION})


def _joined_specs(pieces: Sequence[Wafer]) -> dict[str, Spec]:
    specs: dict[str, Spec] = {}
    for piece in pieces:
        for test, spec in piece.specs.items():
            unit = specs.get(test, spec).unit
            if unit and spec.unit and unit != spec.unit:
                raise InputError(
                    f"{piece.name} has {test} in {unit} in one piece and in {spec.unit} in another; "
                    "export both in the same unit."
                )
            specs[test] = spec
    for test, limits in widest_limits(pieces).items():  # so that a reprobe cannot hide that they were widened
        specs[test] = Spec(specs[test].unit, *(np.nan if limit is None else limit for limit in limits))
    return specs
