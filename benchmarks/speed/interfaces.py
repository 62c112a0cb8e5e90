"""The command's start-up, and the Python interface beside the command."""

import tempfile
import warnings
from functools import partial

import pyarrow as pa

import waferscreen
from benchmarks.speed.bench import MEDIUM, NARROW, SMALL, Bench, command, row, seconds
from waferscreen.attempts.history import History
from waferscreen.attempts.log import AttemptLog
from waferscreen.screening.earlier_files import EarlierFiles
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.result_table import result_table
from waferscreen_model.parallel import in_parallel
from waferscreen_model.scoring.model import Model
from waferscreen_model.wafer import Wafer


def start_up(bench: Bench) -> list[dict]:
    score = partial(
        command, "score", bench.parquet(SMALL), "--model", bench.model(SMALL), "--out", bench.work / "s.csv"
    )
    with tempfile.TemporaryDirectory() as empty:
        first, *later = (score(NUMBA_CACHE_DIR=empty).seconds for _ in range(4))
    return [row(f"`score` {SMALL}, first after an install", first), row(f"`score` {SMALL}", min(later))]


def _inside_the_command(model: Model, wafers: list[Wafer]) -> pa.Table:
    """What `score` does between reading and writing."""
    histories = (History.of(AttemptLog.of(wafer)) for wafer in wafers)
    return pa.concat_tables(
        map(result_table, in_parallel(partial(EarlierFiles({}, Recipe()).screen, model), histories))
    )


def python_interface(bench: Bench) -> list[dict]:
    rows = []
    for size in (SMALL, MEDIUM, NARROW):
        model, dies = waferscreen.load(bench.model(size)), waferscreen.read(bench.parquet(size))
        with warnings.catch_warnings(action="ignore"):
            ours = seconds(partial(model.screen, dies), 5)
        theirs = seconds(partial(_inside_the_command, model.scorer, bench.lot(size)), 5)
        rows.append(row(f"Screen a DataFrame of {size}", ours, "inside `score`", theirs))
    return rows
