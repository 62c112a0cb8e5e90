"""Which tests are of the same die, and which of them counts."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from waferscreen_model.errors import InputError
from waferscreen_model.insertion import check_same_insertion
from waferscreen_model.wafer import DIE_COLUMNS, Doubles, Indices, Setup, Spec, Texts, Wafer


def merge_key(wafer: Wafer, unique_part_ids: bool = False) -> tuple[str, str] | None:
    """What the pieces of one wafer share across files. None where a blank id leaves that unknown."""
    if wafer.lot_key and wafer.wf_key:
        return wafer.lot_key, wafer.wf_key
    if wafer.located.any():
        return None
    return (wafer.lot_key, wafer.wf_key) if wafer.lot_key or unique_part_ids else None


def die_keys(wafer: Wafer, unique_part_ids: bool = False) -> Texts:
    """Each die's identity within its wafer; blank for a die that never merges."""
    keys = np.full(len(wafer), "", dtype=object)
    if unique_part_ids:
        named = wafer.part_id != ""
        keys[named] = "#" + wafer.part_id[named]
    if wafer.wf_key:
        located = wafer.located
        positions = zip(wafer.die_x[located].tolist(), wafer.die_y[located].tolist(), strict=True)
        keys[located] = [f"{x},{y}" for x, y in positions]
    return keys


def deciding_rows(keys: Texts, tested_at: Doubles) -> Indices:
    """For each die, in order of first appearance, the row of its last test."""
    times = tested_at.tolist()
    rows: dict[str | int, int] = {}
    for row, key in enumerate(keys.tolist()):
        # False where either time is NaN, which leaves it to arrival.
        if not times[row] < times[rows.setdefault(key or row, row)]:
            rows[key or row] = row
    return np.fromiter(rows.values(), dtype=np.intp, count=len(rows))


def merge(pieces: Sequence[Wafer], unique_part_ids: bool = False) -> Wafer:
    """Join pieces of one wafer, given in order of arrival. The dies of the first keep their row numbers."""
    if len(pieces) == 1:
        return pieces[0]
    setup, specs = _merged_setup(pieces), _merged_specs(pieces)
    keys = np.concatenate([die_keys(piece, unique_part_ids) for piece in pieces])
    chosen = deciding_rows(keys, _joined(pieces, "tested_at"))
    tests = tuple(dict.fromkeys(test for piece in pieces for test in piece.tests))
    column_of = {test: column for column, test in enumerate(tests)}
    by_test = np.full((len(tests), len(chosen)), np.nan, dtype=np.float32)
    start = 0
    for piece in pieces:
        rows = np.flatnonzero((chosen >= start) & (chosen < start + len(piece)))
        sources = chosen[rows] - start
        for test, values in zip(piece.tests, piece.values.T, strict=True):
            by_test[column_of[test]][rows] = values[sources]
        start += len(piece)
    dies: dict[str, Any] = {name: _joined(pieces, name)[chosen] for name in DIE_COLUMNS}
    return replace(pieces[0], tests=tests, values=by_test.T, specs=specs, setup=setup, **dies)


def _joined(pieces: Sequence[Wafer], column: str) -> Any:
    return np.concatenate([getattr(piece, column) for piece in pieces])


def _merged_setup(pieces: Sequence[Wafer]) -> Setup:
    setup = Setup()
    for piece in pieces:
        check_same_insertion(setup, piece.setup, f"A later piece of {piece.name}")
        setup = replace(setup, **{name: value for name, value in asdict(piece.setup).items() if value})
    return setup


def _merged_specs(pieces: Sequence[Wafer]) -> dict[str, Spec]:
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
    return specs
