"""Why a die shipped, or did not: everything that was on record at a given time, with its decision made again."""

import hashlib
import math
import shutil
import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa

from waferscreen.access.callers import Caller
from waferscreen.attempts.history import History
from waferscreen.errors import NotFoundError, UnavailableError
from waferscreen.outputs.files import file_stem
from waferscreen.outputs.tables import write_table
from waferscreen.records import Record, Signed
from waferscreen.results.failures import Failure, WithdrawnFailure, with_notes, withdrawn_failures_of_die
from waferscreen.results.maps import IssuedMap
from waferscreen.results.reproduction import screen_again
from waferscreen.results.wafers import RevisionRecord, WaferState, earlier_of, get_state, list_revisions
from waferscreen.runtime.service import Service
from waferscreen.runtime.settings import MEGABYTE
from waferscreen.screening.result_table import shipped_table
from waferscreen.screening.shipping import Disposition, what_ships
from waferscreen.store.bundles import Bundles
from waferscreen.store.database import Row
from waferscreen.store.failures import failures_of_die
from waferscreen.store.history import Piece, Revision, StoredFile
from waferscreen.store.measurements import Measurements
from waferscreen.store.rows import find_row, find_rows
from waferscreen.store.search import DieFilter, find_dies
from waferscreen.store.tables import activations, issued_maps, submissions
from waferscreen_model.bundle.runtime import RuntimeName
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Indices

# Another processor may round the networks' sums differently.
_SCORE_TOLERANCE = 1e-3
_CANDIDATES_NAMED = 5


class Input(Signed):
    submission_id: str
    read_options: dict[str, Any]
    files: dict[str, StoredFile]
    """By their paths in the dossier."""


class EarlierInput(Record):
    """The wafer at an earlier insertion, as the revision that stood saw it."""

    product: str
    wafer_id: int
    revision: int
    inputs: list[Input]


class DossierMap(IssuedMap):
    path: str
    die_is_good: bool


class Reproduction(Record):
    software_version: str
    model_format: int
    """A bundle of an earlier format is upgraded as it loads, and may score a few dies differently."""
    decision: str
    score: float | None
    reason: str | None
    ships: bool
    matches: bool


class Dossier(Record):
    as_of: datetime
    product: str
    die: dict[str, Any]
    """Its row of the result table, with the holds and dispositions of that time."""
    reproduced: Reproduction
    revisions: list[RevisionRecord]
    """The last one stood. It names the model and recipe."""
    model_activations: list[Signed]
    inputs: list[Input]
    earlier: list[EarlierInput]
    dispositions: list[Disposition]
    failures: list[Failure]
    withdrawn_failures: list[WithdrawnFailure]
    issued_maps: list[DossierMap]


@dataclass(frozen=True)
class DieAddress:
    wafer_id: int
    row: int


def find_die(service: Service, wanted: DieFilter) -> DieAddress:
    with service.database.reading() as connection:
        found = find_dies(connection, wanted, None, None, limit=_CANDIDATES_NAMED)
    if not found:
        raise NotFoundError(f"No stored die has {wanted.model_dump_json(exclude_none=True)}.")
    if len(found) > 1:
        named = (f"{die['wafer_id']}:{die['die_row']} (lot {die['lot_key']}, wafer {die['wf_key']})" for die in found)
        raise InputError(f"Several dies fit, such as {', '.join(named)}. Name the lot and wafer, or give --id.")
    return DieAddress(found[0]["wafer_id"], found[0]["die_row"])


def export_dossier(service: Service, caller: Caller, die: DieAddress, as_of: datetime, out: Path) -> Dossier:
    """`out` appears only when it is whole."""
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; give a new folder.")
    history = [one for one in list_revisions(service, caller, die.wafer_id) if one.created_at <= as_of]
    if not history:
        raise NotFoundError(f"Wafer {die.wafer_id} had not arrived by {as_of.isoformat()}.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".partial-") as scratch:
        folder = Path(scratch, "dossier")
        folder.mkdir()
        dossier = _Export(service, die, as_of, folder).write(caller, history)
        folder.replace(out)
    return dossier


@dataclass(frozen=True)
class _Export:
    service: Service
    die: DieAddress
    as_of: datetime
    folder: Path

    def write(self, caller: Caller, history: list[RevisionRecord]) -> Dossier:
        state = self._state(caller, history[-1].number)
        revision, result = state.revision, state.table.slice(self.die.row, 1).to_pylist()[0]
        with self.service.database.reading() as connection:
            activated = self._so_far(find_rows(connection, activations, model_id=revision.model.id))
            reported = self._so_far(failures_of_die(connection, self.die.wafer_id, self.die.row))
            confirmed = with_notes(connection, reported, self.as_of)
            withdrawn = withdrawn_failures_of_die(connection, self.die.wafer_id, self.die.row)
            issued = self._so_far(find_rows(connection, issued_maps, wafer_id=self.die.wafer_id))
        stood = [one.failure for one in withdrawn if one.failure.created_at <= self.as_of < one.created_at]
        dossier = Dossier(
            as_of=self.as_of,
            product=state.record.product,
            die=result,
            reproduced=self._reproduce(state, result),
            revisions=history,
            model_activations=list(map(Signed.of, activated)),
            inputs=list(map(self._input, revision.pieces)),
            earlier=[self._earlier(seen) for one in earlier_of(self.service, revision) for seen, _ in one.wafers],
            dispositions=[made for made in state.dispositions if made.die_row in (None, self.die.row)],
            failures=[*stood, *confirmed],
            withdrawn_failures=[one for one in withdrawn if one.created_at <= self.as_of],
            issued_maps=list(map(self._map, issued)),
        )
        (self.folder / "recipe.json").write_bytes(revision.recipe.recipe.model_dump_json(indent=1).encode())
        (self.folder / "dossier.json").write_bytes(dossier.model_dump_json(indent=1).encode())
        return dossier

    def _state(self, caller: Caller, number: int) -> WaferState:
        state = get_state(self.service, caller, self.die.wafer_id, number)
        if self.die.row not in state.revision.standing:
            raise NotFoundError(f"Wafer {state.record.id} had no die in row {self.die.row} at {self.as_of}.")
        return replace(state, dispositions=[made for made in state.dispositions if made.created_at <= self.as_of])

    def _reproduce(self, state: WaferState, stored: dict[str, Any]) -> Reproduction:
        """From the original files and on the original runtime. Nothing that a cache holds counts as evidence."""
        revision, files, scratch = state.revision, self.service.files, self.folder.parent
        bundles = Bundles(files, scratch / "models", cast(RuntimeName, revision.runtime))
        measurements = Measurements(files, scratch / "cache", self.service.settings.cache_mb * MEGABYTE)
        model = bundles.load(revision.model)
        results = screen_again(measurements, model, revision, earlier_of(self.service, revision))
        bundles.folder(revision.model).rename(self.folder / "model")
        self._write_measurements(*measurements.history(revision))
        shipping = what_ships(results, revision.summary.holds, revision.holds_since, state.dispositions)
        again = shipped_table(results, shipping).slice(self.die.row, 1).to_pylist()[0]
        scores = (again["score"] or 0, stored["score"] or 0)
        close = math.isclose(*scores, rel_tol=_SCORE_TOLERANCE, abs_tol=_SCORE_TOLERANCE)
        matches = close and all(again[name] == stored[name] for name in ("decision", "ships"))
        versions = {"software_version": version("waferscreen"), "model_format": model.manifest.format_version}
        return Reproduction.model_validate(again | versions | {"matches": matches})

    def _write_measurements(self, history: History, rows: Indices) -> None:
        """The last attempt's results, and then a column for each earlier attempt, oldest first."""
        attempts = history.wafer(np.flatnonzero(rows[history.die] == self.die.row))
        *earlier, last = (pa.array(values, from_pandas=True) for values in attempts.values)
        units = [attempts.specs[test].unit if test in attempts.specs else "" for test in attempts.tests]
        columns = {"test": attempts.tests, "value": last, "unit": units}
        columns |= {f"attempt_{number}": values for number, values in enumerate(earlier, 1)}
        write_table(pa.table(columns), self.folder / "measurements.csv")

    def _earlier(self, seen: Revision) -> EarlierInput:
        inputs = [self._input(piece, f"inputs/wafer-{seen.wafer_id}") for piece in seen.pieces]
        return EarlierInput(product=seen.model.product, wafer_id=seen.wafer_id, revision=seen.number, inputs=inputs)

    def _input(self, piece: Piece, folder: str = "inputs") -> Input:
        (self.folder / folder).mkdir(exist_ok=True)
        paths = {
            f"{folder}/{piece.number:03}.{at:03}-{file_stem(one.name)}": one for at, one in enumerate(piece.files, 1)
        }
        for path, file in paths.items():
            with self.service.files.fetch(file.sha256) as source:
                shutil.copyfile(source, self.folder / path)
        with self.service.database.reading() as connection:
            submission = find_row(connection, submissions, id=piece.submission_id)
        return Input.of(submission, submission_id=piece.submission_id, files=paths)

    def _map(self, issued: Row) -> DossierMap:
        content, path = zlib.decompress(issued.content), f"maps/{issued.id}.{issued.format}"
        if hashlib.sha256(content).hexdigest() != issued.sha256:
            raise UnavailableError(f"The issued map {issued.id} is damaged; restore the database from a backup.")
        (self.folder / "maps").mkdir(exist_ok=True)
        (self.folder / path).write_bytes(content)
        good = np.unpackbits(np.frombuffer(issued.good, np.uint8), count=self.die.row + 1)
        return DossierMap.of(issued, path=path, die_is_good=bool(good[-1]))

    def _so_far(self, rows: Sequence[Row]) -> list[Row]:
        return [row for row in rows if row.created_at <= self.as_of]
