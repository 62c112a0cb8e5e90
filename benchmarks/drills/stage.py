"""What the drills share: a simulated product with its models, lots as files, and the command line."""

import io
import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import signature
from pathlib import Path

import pyarrow.parquet as pq
import typer

from tests.quick import train_quickly
from tests.servers.postgres import Postgres
from tests.servers.service import RunningService
from waferscreen.store.bundles import pack
from waferscreen_model.simulate import Fab
from waferscreen_model.training.recalibration import recalibrate

PARQUET = {"Accept": "application/vnd.apache.parquet"}
VERDICT = ["wf_key", "die_x", "die_y", "decision", "score", "p_value", "reason"]


@dataclass
class Stage:
    folder: Path
    fab: Fab
    model: Path
    """Of the product `demo`."""

    @cached_property
    def second_model(self):
        folder = self.folder / "second-model"
        recalibrate(self.model, self.fab.lot("LATER", wafers=4, seed=2).wafers, folder)
        return folder


def perform(drill, tests=40, dies=300):
    """The command line of `drill(stage, ...)`: its other arguments become options."""

    def command(**options):
        began, fab = time.monotonic(), Fab(tests=tests, dies=dies, seed=0)
        with tempfile.TemporaryDirectory(prefix="waferscreen-drill-") as name:
            model = train_quickly(fab.lot("TRAIN", wafers=5, seed=1).wafers, Path(name, "model"))
            figures = drill(Stage(Path(name), fab, model), **options)
        print(json.dumps(figures | {"seconds": round(time.monotonic() - began)}, indent=1))

    whole = signature(drill)
    command.__signature__ = whole.replace(parameters=list(whole.parameters.values())[1:])
    command.__doc__ = sys.modules[drill.__module__].__doc__
    typer.run(command)


def waferscreen(env, *arguments):
    """The output of a command that must succeed."""
    command = [sys.executable, "-m", "waferscreen", *map(str, arguments)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def swap_model(floor, folder):
    """Returns its version."""
    archive = pack(folder, folder.with_suffix(".zip"))
    version = floor.post("/v1/products/demo/models", 201, content=archive.read_bytes())["version"]
    floor.post(f"/v1/products/demo/models/{version}/activate")
    return version


@contextmanager
def serving(stage, sqlite, env=None):
    """One service with the stage's model, on a throwaway Postgres or on SQLite."""
    with nullcontext() if sqlite else Postgres() as postgres:
        url = postgres and postgres.new_database()
        with RunningService(stage.folder / "data", url, [stage.model], env) as service:
            yield service


def renamed(wafers, lot_key):
    return [replace(wafer, lot_key=lot_key) for wafer in wafers]


def table_of(response):
    return pq.read_table(io.BytesIO(response.raise_for_status().content))


def verdicts(table):
    """What must be identical however a wafer arrives, in one order."""
    return table.select(VERDICT).sort_by([(name, "ascending") for name in VERDICT[:3]])
