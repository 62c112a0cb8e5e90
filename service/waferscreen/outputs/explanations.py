"""Explanations as lines of JSON, one for each die."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from waferscreen.outputs.files import replacing
from waferscreen.screening.result_table import result_table
from waferscreen.screening.wafer_result import WaferResult
from waferscreen_model.errors import InputError
from waferscreen_model.parallel import in_parallel
from waferscreen_model.scoring.explanation import by_program
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import Decision
from waferscreen_model.wafer import Indices, Wafer

Line = dict[str, Any]
Screened = tuple[Wafer, WaferResult]


def write_lines(path: Path, lines: Iterable[Line]) -> None:
    with replacing(path) as stream:
        stream.writelines(msgspec.json.encode(line) + b"\n" for line in lines)


def screen_explanations(model: Model, wafers: Iterable[Screened]) -> Iterator[Line]:
    """Each screened die's result row, with its mean squared deviation in each test group."""
    return chain.from_iterable(in_parallel(lambda pair: _profiles(model, *pair), wafers))


def die_explanations(model: Model, wafers: Iterable[Screened], die: str) -> list[Line]:
    """The die at "X,Y" or with that part id, in full, on each wafer that has it."""
    lines = [_in_full(model, wafer, result, row) for wafer, result in wafers for row in _find(wafer, die)]
    if not lines:
        raise InputError(f"No die has the coordinates X,Y or the part id {die!r}.")
    return lines


def _profiles(model: Model, wafer: Wafer, result: WaferResult) -> list[Line]:
    rows = np.flatnonzero(screened := result.decision == Decision.SCREEN)
    deviations = model.deviations(model.examine(wafer, result.recipe.approvals), screened)[rows]
    return [
        line | {"programs": by_program(model.detector.groups, deviation**2)}
        for line, deviation in zip(result_table(result).take(rows).to_pylist(), deviations, strict=True)
    ]


def _find(wafer: Wafer, die: str) -> Indices:
    if place := re.fullmatch(r"\s*(-?\d{1,9})\s*,\s*(-?\d{1,9})\s*", die):
        return np.flatnonzero((wafer.die_x == int(place[1])) & (wafer.die_y == int(place[2])))
    return np.flatnonzero(wafer.part_id == die)


def _in_full(model: Model, wafer: Wafer, result: WaferResult, row: int) -> Line:
    line: Line = result_table(result).slice(row, 1).to_pylist()[0]
    if line["score"] is None:
        return line
    examined = model.examine(wafer, result.recipe.approvals)
    why, rebuilt = model.explain(examined, row), model.reconstruct(examined, row)
    columns = {
        "measured": why.measured,
        "expected": why.expected,
        "deviation": why.deviation,
        "reconstructed": rebuilt.reconstructed,
        "residual": rebuilt.residual,
    }
    by_test = np.column_stack(list(columns.values())).tolist()
    return line | {
        "evidence": why.evidence,
        "programs": why.programs,
        **({"changes": why.changes} if why.changes else {}),
        "residual_by_program": rebuilt.programs,
        "tests": {test: dict(zip(columns, row, strict=True)) for test, row in zip(model.tests, by_test, strict=True)},
    }
