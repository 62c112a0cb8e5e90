"""The ways in which the same files can arrive."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from tests.service.floor import LOTS
from tests.service.probing import aliases, numbered, ordinary_rows
from waferscreen.cli.main import build_app
from waferscreen.client.connection import Connection
from waferscreen.client.ledger import open_ledger
from waferscreen.client.outbox import Outbox
from waferscreen.client.sender import Sender
from waferscreen.client.watcher import Timing, Watcher


@dataclass
class Outcome:
    dies: list
    maps: dict
    """Each wafer's SINF map or notice, by file name."""

    def of(self, wafer, row):
        [die] = [die for die in self.dies if (die["die_x"], die["die_y"]) == (wafer.die_x[row], wafer.die_y[row])]
        return die

    @property
    def notice(self):
        """Checks that the one wafer is held, and that nothing of it ships."""
        [(name, text)] = self.maps.items()
        assert name.endswith(".hold.txt") and text.startswith("HOLD")
        assert {(die["ships"], die["wafer_status"]) for die in self.dies} == {(False, "hold")}
        return text

    @property
    def shipped(self):
        """Checks that the maps have as many good dies as the results do."""
        rows = [row for text in self.maps.values() for row in text.split("RowData:")[1:]]
        assert sum(row.split().count("01") for row in rows) == sum(die["ships"] for die in self.dies)
        return sum(die["ships"] for die in self.dies)


def maps_in(folder):
    return {path.name: path.read_text() for path in folder.glob("*") if path.suffix in (".sinf", ".txt")}


def stored(floor):
    dies, maps = [], {}
    for wafer in floor.get("/v1/wafers")["items"]:
        columns = floor.get(f"/v1/wafers/{wafer['id']}/dies")
        dies += [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        kind, suffix = ("notice", "hold.txt") if wafer["withheld"] else ("sinf", "sinf")
        if wafer["withheld"] or wafer["located"]:
            maps[f"{wafer['file_stem']}.{suffix}"] = floor.call(
                "GET", f"/v1/wafers/{wafer['id']}/maps/{kind}", 200
            ).text
    return Outcome(dies, maps)


def watch(floor, folder, rounds):
    """Runs `watch` on `folder`/in. Each of `rounds` has the files that the testers write before its next look."""
    (inbox := folder / "in").mkdir(exist_ok=True)
    rounds, clock = iter(rounds), iter(range(1, 1000))

    def find_files():
        for name, content in next(rounds).items():
            (inbox / name).write_bytes(content)
            os.utime(inbox / name, (0, next(clock)))
        return sorted(inbox.iterdir())

    connection, outbox = Connection(floor.client), folder / "outbox"
    with open_ledger(outbox / "ledger") as ledger, suppress(StopIteration):
        sender = Sender(connection, ledger, outbox / "_refused")
        Watcher(sender, Outbox(outbox, connection, ledger), Timing(0, 0, 0)).watch(find_files)
    return Outcome(stored(floor).dies, maps_in(outbox / "demo"))


@pytest.fixture
def recipe(fab):
    return {"aliases": aliases(fab), "maps": {"flat": "down", "x_grows": "right", "y_grows": "down"}}


@pytest.fixture
def line(embedded, recipe):
    """A service that takes `numbered` wafers."""
    embedded.set_recipe(**recipe)
    return embedded


@pytest.fixture(scope="session")
def plain_wafer(fab):
    return fab.lot("L7", wafers=1, seed=70).wafers[0]


@pytest.fixture(scope="session")
def wafer(plain_wafer):
    return numbered(plain_wafer)


@pytest.fixture(scope="session")
def good(bundle, plain_wafer):
    """The rows of `wafer`, those that surely ship first."""
    return ordinary_rows(bundle, plain_wafer)


@pytest.fixture(params=["posts", "one request", "watch", "score"])
def deliver(request, bundle, recipe, tmp_path):
    """Takes the files in order of arrival, and the settings of the recipe."""

    def score(files, settings):
        (tmp_path / "recipe.json").write_text(json.dumps(settings))
        (tmp_path / "in").mkdir()
        for number, content in enumerate(files):
            (tmp_path / "in" / str(number)).write_bytes(content)
        paths = {"recipe": "recipe.json", "out": "out.parquet", "maps": "maps"}
        options = [f"--{option}={tmp_path / name}" for option, name in paths.items()]
        done = CliRunner().invoke(build_app(), ["score", str(tmp_path / "in"), f"--model={bundle}", *options])
        assert done.exit_code == 0, done.exception
        return Outcome(pq.read_table(tmp_path / "out.parquet").to_pylist(), maps_in(tmp_path / "maps"))

    def deliver(*files, **settings):
        if request.param == "score":
            return score(files, recipe | settings)
        floor = request.getfixturevalue("embedded")
        floor.set_recipe(**recipe | settings)
        if request.param == "watch":
            return watch(floor, tmp_path, [{str(number): content} for number, content in enumerate(files)])
        for some in [files] if request.param == "one request" else zip(files):
            floor.post(LOTS, 201, files=[("file", content) for content in some])
        return stored(floor)

    return deliver
