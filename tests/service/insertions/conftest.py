"""A line with two insertions: the product `demo` comes first, and `hot` after it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from tests.service.floor import Floor, as_file
from tests.service.probing import probed
from waferscreen.access.callers import local_caller
from waferscreen.cli.main import build_app
from waferscreen.products.models import activate, upload_model
from waferscreen_model.bundle.folder import read_bundle, seal, write_bundle
from waferscreen_model.scoring.model import Model


@dataclass
class Line:
    floor: Floor

    def add(self, bundle):
        model = upload_model(self.floor.service, local_caller(), bundle)
        activate(self.floor.service, local_caller(), model.product, model.version)
        return self

    def send(self, product, *wafers, **options):
        """The path of the first wafer."""
        reply = self.floor.post(f"/v1/products/{product}/lots", 201, content=as_file(wafers), **options)
        return f"/v1/wafers/{reply['wafers'][0]['id']}"

    def set_recipe(self, product, **recipe):
        self.floor.call("PUT", f"/v1/products/{product}/recipe", 200, json=recipe)

    def dies(self, path):
        columns = self.floor.get(f"{path}/dies")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def holds(self, path):
        return {hold["cause"]: hold["message"] for hold in self.floor.get(path)["summary"]["holds"]}

    def good_on_map(self, path):
        return good_on_map(self.floor.call("GET", f"{path}/maps/sinf", 200).text, self.dies(path))

    def withdraw(self, path):
        self.floor.withdraw({"id": self.floor.get(f"{path}/revisions")["items"][-1]["submission_id"]})


def place(die):
    return die["die_x"], die["die_y"]


def shipped(dies):
    return {place(die) for die in dies if die["ships"]}


def outcomes(dies):
    return [
        [die[name] for name in ("decision", "score", "reason", "top_tests", "ships", "rejected_at")] for die in dies
    ]


def good_on_map(sinf, dies):
    left, top = min(die["die_x"] for die in dies), min(die["die_y"] for die in dies)
    rows = [line.removeprefix("RowData:").split() for line in sinf.splitlines() if line.startswith("RowData:")]
    return {(left + x, top + y) for y, row in enumerate(rows) for x, code in enumerate(row) if code == "01"}


def renamed(bundle, out, product, **setup):
    """The same model for another product, which spares a training."""
    stored = read_bundle(bundle)
    changes = {"product": product, "setup": replace(stored.manifest.setup, **setup)}
    write_bundle(seal(stored.manifest.model_copy(update=changes), stored.files), out)
    return out


@dataclass
class Commands:
    folder: Path

    def file(self, name, *wafers):
        (self.folder / f"{name}.parquet").write_bytes(as_file(wafers))
        return self.folder / f"{name}.parquet"

    def run(self, *arguments):
        done = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    def score(self, model, earlier, later, *options):
        files = [self.file("hot", later), f"--after=demo={self.file('cold', earlier)}"]
        outputs = [f"--out={self.folder / 'out.parquet'}", f"--maps={self.folder / 'maps'}"]
        self.said = self.run("score", *files, f"--model={model}", *outputs, *options)
        return pq.read_table(self.folder / "out.parquet").to_pylist()


@pytest.fixture
def commands(tmp_path):
    return Commands(tmp_path)


@pytest.fixture(scope="session")
def cold(fab):
    return fab.lot("L7", wafers=1, seed=70, defect_rate=0.02).wafers[0]


@pytest.fixture(scope="session")
def again(fab):
    """The dies of `cold` with none of their faults showing, so that only the first insertion can stop them."""
    [healthy] = fab.lot("L7", wafers=1, seed=70, fail_rate=0).wafers
    return replace(probed(healthy, np.arange(len(healthy))), setup=replace(healthy.setup, insertion="", temperature=""))


@pytest.fixture(scope="session")
def good(bundle, cold):
    """The rows of the dies that surely ship, first."""
    return Model.load(bundle).score(cold).score.argsort()


@pytest.fixture(scope="session")
def second(bundle, tmp_path_factory):
    """A model of `hot` that reads only its own results."""
    return renamed(bundle, tmp_path_factory.mktemp("hot"), "hot", insertion="WS2")
