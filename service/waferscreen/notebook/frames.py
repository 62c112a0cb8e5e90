"""Between DataFrames and wafers. A DataFrame is read as any other table is."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from waferscreen.attempts.history import History
from waferscreen.notebook.settings import FilePath, settings_of
from waferscreen.outputs.tables import die_tables
from waferscreen.readers.containers import errors_named
from waferscreen.readers.dies import tidy_name
from waferscreen.readers.options import ReadOptions
from waferscreen.readers.reading import InMemory, Places, Reading
from waferscreen.readers.tables.columnar import NOTES_KEY, with_notes
from waferscreen.readers.tables.columns import DIE_ROLES, Columns, classify, role_of
from waferscreen.readers.tables.sheet import Sheet, read_rows
from waferscreen.readers.tables.tabular import read_sheet
from waferscreen.readers.tables.wide import with_results
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Indices, Wafer

Dies = pd.DataFrame | FilePath | Sequence[FilePath]
"""A die table, or tester files and folders of them."""

_Cells: TypeAlias = "pd.Series[Any] | NDArray[Any]"
_ATTRIBUTE = "waferscreen"
_NAME = "The DataFrame"


class _Notes(str):
    """What a die table has no column for, kept in its `attrs`: units, limits and setups, as JSON.

    pandas copies `attrs` at every step and writes them to Parquet, so this is text, and the bulk only rides along.
    """

    retested: Sequence[Wafer] = ()
    """Each file's rows of the wafers that came in several files or with retests, which `screen` judges too."""

    def __deepcopy__(self, _: object) -> Self:
        return self


def read(files: FilePath | Sequence[FilePath], **settings: Any) -> pd.DataFrame:
    """The die table of tester files, or of folders of them: a row for each die, with its last test.

    `settings` are `decimal`, `recipe`, and those of a recipe that say how to read, such as `columns` and `good_bins`.
    """
    reading = Reading(paths_of(files), settings_of(**settings)[1])
    wafers = reading.wafers()
    schema, parts = die_tables(reading.latest(wafers))
    frame: pd.DataFrame = pa.concat_tables(parts).to_pandas()
    notes = frame.attrs[_ATTRIBUTE] = _Notes(schema.metadata[NOTES_KEY].decode())
    notes.retested = [reading.rows(place) for one in wafers if _has_past(reading.history(one)) for place in one]
    return frame


def _has_past(history: History) -> bool:
    """A row with no ids could not be told from a new part when it came again."""
    rows = history.log.rows
    is_plain = len(history.log.sources) == 1 and history.counts.max() == 1
    return not is_plain and bool((rows.located | (rows.part_id != "")).all())


def paths_of(files: FilePath | Sequence[FilePath]) -> list[Path]:
    given = [files] if isinstance(files, str | PathLike) else files
    if not (isinstance(given, Sequence) and given and all(isinstance(path, str | PathLike) for path in given)):
        raise InputError("Give the dies as a DataFrame, or as the path of a file or a folder, or a list of paths.")
    return [Path(path).expanduser() for path in given]


@dataclass(frozen=True, eq=False)
class Source:
    """Some dies, sorted into wafers, and the way back to the caller's rows."""

    reading: Reading
    wafers: list[Places]
    index: "pd.Index[Any] | None" = None
    """None where the results have a row for each die: for files, and for a table with a row for each result."""
    table_rows: Sequence[Indices] = ()
    """For each of the table's own wafers, its rows in the table."""

    @classmethod
    def of(cls, dies: Dies, options: ReadOptions) -> Self:
        if not isinstance(dies, pd.DataFrame):
            reading = Reading(paths_of(dies), options)
            return cls(reading, reading.wafers())
        notes = dies.attrs.get(_ATTRIBUTE, "[]")
        with errors_named(_NAME):
            wafers, table_rows = _wafers(dies, options)
        files = getattr(notes, "retested", ()), with_notes(wafers, notes.encode())
        reading = Reading([InMemory(file, _NAME) for file in files], options)
        own = [places for places in reading.wafers() if any(file for file, _ in places)]
        return cls(reading, own, dies.index if table_rows else None, table_rows)

    def latest(self) -> Sequence[Wafer]:
        return self.reading.latest(self.wafers)

    def histories(self) -> Iterator[History]:
        return map(self.reading.history, self.wafers)

    def dies_of_rows(self, dies_of_logs: Sequence[Indices]) -> tuple["pd.Index[Any]", Indices]:
        """The caller's index, and each row's die, counted through all wafers. Takes each `History.die_of_row`."""
        starts = np.cumsum([0, *(dies.max() + 1 for dies in dies_of_logs)])
        if self.index is None:
            return pd.RangeIndex(starts[-1]), np.arange(starts[-1])
        found = np.empty(len(self.index), np.intp)
        for places, dies, start in zip(self.wafers, dies_of_logs, starts, strict=False):
            rows = np.concatenate([self.table_rows[at] for file, at in places if file])
            found[rows] = start + dies[-len(rows) :]
        return self.index, found


def _wafers(frame: pd.DataFrame, options: ReadOptions) -> tuple[list[Wafer], list[Indices]]:
    columns = _columns(frame, options)
    layout = classify([name for name, _ in columns], options.columns)
    sheet = _sheet(columns, layout, len(frame))
    if layout.is_long:
        return read_sheet(sheet, options, layout), []
    groups = read_rows(sheet, layout, options).groups(options)
    return with_results(groups, sheet, layout, options), [group.rows for group in groups]


def _columns(frame: pd.DataFrame, options: ReadOptions) -> list[tuple[str, _Cells]]:
    """Levels of the index count too, if they are ids that no column has."""

    def is_id(level: Hashable) -> bool:
        return level not in frame.columns and role_of(str(level), options.columns) in DIE_ROLES

    levels = [
        (name, pd.Series(frame.index.get_level_values(at))) for at, name in enumerate(frame.index.names) if is_id(name)
    ]
    return [(tidy_name(str(name)), cells) for name, cells in (*levels, *zip(frame.columns, _cells(frame), strict=True))]


def _cells(frame: pd.DataFrame) -> list[_Cells]:
    """The plain floats come as one block, because a Series for each test would add a third to a small wafer's time."""
    kinds, floats = list(frame.dtypes), dict[int, _Cells]()
    for plain in (np.float32, np.float64):
        places = [at for at, kind in enumerate(kinds) if kind == plain]
        floats.update(zip(places, frame.iloc[:, places].to_numpy().T, strict=True))
    return [floats[at] if at in floats else frame.iloc[:, at] for at in range(len(kinds))]


def _sheet(columns: Sequence[tuple[str, _Cells]], layout: Columns, rows: int) -> Sheet:
    ids = set(layout.roles.values())
    arrays = [_array(cells, is_id=at in ids) for at, (_, cells) in enumerate(columns)]
    arrays = [array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array]) for array in arrays]
    schema = pa.schema([(name, array.type) for (name, _), array in zip(columns, arrays, strict=True)])
    return Sheet(schema, rows, lambda positions: [arrays[at] for at in positions])


def _array(cells: _Cells, is_id: bool) -> pa.Array | pa.ChunkedArray:
    if isinstance(cells, np.ndarray):
        return pa.array(cells, from_pandas=is_id)  # A test's NaN stays NaN, so nothing is copied.
    try:
        return pa.array(cells)
    except pa.ArrowException:  # Numbers and text in one column, as from a spreadsheet.
        return pa.array(cells.astype("string"))
