import subprocess
import sys

import pytest
from typer.testing import CliRunner

from waferscreen.cli.main import build_app
from waferscreen.outputs.tables import write_die_table
from waferscreen_model.errors import InputError
from waferscreen_model.scoring.model import Model


def run(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def lot(fab, tmp_path):
    lot = fab.lot("L9", wafers=2, seed=9, defect_rate=0.02, strength=3)
    write_die_table(lot.wafers, tmp_path / "lot.csv")
    # As a spreadsheet saves it: semicolons, other headings, and wafer 01 turned into 1.
    rows = "".join(f"L9;{int(defect.wf_key)};{defect.die_x};{defect.die_y};open;Graz\n" for defect in lot.defects)
    (tmp_path / "returns.csv").write_text(f"Returns\nLot;Wafer;X;Y;Status;Site\n{rows}")
    return lot


def test_train_writes_a_model_and_says_how_sure_its_yield_is(fab, lot, tmp_path):
    (tmp_path / "one.csv").write_text("die_x,die_y,wf_key\n{0.die_x},{0.die_y},{0.wf_key}\n".format(lot.defects[0]))
    options = "--product", "hot", "--out", tmp_path / "m", "--yield", 0.9, "--exclude", f"^{fab.names[0]}$"
    printed = run("train", tmp_path / "lot.csv", *options, "--failures", tmp_path / "one.csv")
    manifest = Model.load(tmp_path / "m").manifest
    assert (manifest.product, manifest.target_yield, set(manifest.left_out)) == ("hot", 0.9, {fab.names[0]})
    assert "90% interval" in printed
    assert "too few to learn from" in printed


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--only", "("), "not a regular expression"),
        (("--only", "nothing"), "None of the 40 tests"),
        (("--yield", 95), "such as 0.95"),
        (("--product", "a/b"), "product"),
    ],
)
def test_a_wrong_training_option_names_its_cause(lot, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        run("train", tmp_path / "lot.csv", "--product", "hot", "--out", tmp_path / "m", *options)
    assert not (tmp_path / "m").exists()


def test_a_failing_command_prints_one_line(tmp_path):
    arguments = ["score", tmp_path / "none.csv", "--model", tmp_path, "--out", tmp_path / "out.csv"]
    done = subprocess.run([sys.executable, "-m", "waferscreen", *arguments], capture_output=True, text=True)
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("source", ["planted", "confirmed"])
def test_evaluate_reports_figures_with_intervals(bundle, lot, tmp_path, source):
    defects = ["--plant"] if source == "planted" else ["--failures", tmp_path / "returns.csv"]
    printed = run("evaluate", tmp_path / "lot.csv", "--model", bundle, "--out", tmp_path / "e.html", *defects)
    assert float(printed.split()[1]) > 0.85
    assert "Yield loss at the threshold" in printed
    assert f"{len(lot.defects)} defective" in printed or source == "planted"
    assert "Recall against yield loss" in (tmp_path / "e.html").read_text()
