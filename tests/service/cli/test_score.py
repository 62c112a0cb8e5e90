import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from waferscreen.cli.main import build_app
from waferscreen.outputs.tables import write_die_table
from waferscreen_model.errors import InputError


@pytest.fixture
def lot(fab):
    return fab.lot("L9", 2, defect_rate=0.03, kinds=["program"], strength=4)


@pytest.fixture
def score(bundle, lot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*options, out="out.parquet"):
        write_die_table(lot.wafers, tmp_path / "lot.parquet")
        arguments = ["score", "lot.parquet", "--model", str(bundle), "--out", out, *options]
        result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run


def test_csv_and_parquet_hold_the_same_decision_for_every_die(score, lot):
    printed = score()
    score(out="out.csv")
    table, text = pq.read_table("out.parquet"), pyarrow.csv.read_csv("out.csv")
    assert len(table) == sum(map(len, lot.wafers))
    assert table["decision"].to_pylist() == text["decision"].to_pylist()
    assert [";".join(tests) for tests in table["top_tests"].to_pylist()] == text["top_tests"].to_pylist()
    first = Counter(table["decision"].to_pylist()[: len(lot.wafers[0])])
    assert printed.splitlines()[1].split()[:5] == [
        "L9",
        "01",
        *map(str, (first.total(), first["pass"], first["screen"])),
    ]


def test_a_held_wafer_loses_its_ink_maps_until_the_recipe_lifts_the_hold(score, lot, tmp_path):
    def second_wafers_files():
        return {path.name.removeprefix("L9_02") for path in tmp_path.glob("maps/L9_02*")}

    score("--maps", "maps")
    shipped = sum(pq.read_table("out.parquet")["ships"].to_pylist()[: len(lot.wafers[0])])
    assert (tmp_path / "maps/L9_01.sinf").read_text().partition("RowData")[2].count("01") == shipped
    assert second_wafers_files() == {".sinf", ".xml", ".png"}

    lot.wafers[1].values[::2] = np.nan
    assert "Wafer 02 of lot L9 is held" in score("--maps", "maps")
    assert second_wafers_files() == {".hold.txt", ".png"}

    (tmp_path / "recipe.toml").write_text('sampled_testing = "bad"')
    score("--maps", "maps", "--recipe", "recipe.toml")
    assert second_wafers_files() == {".sinf", ".xml", ".png"}

    (tmp_path / "recipe.toml").write_text('sampled_testing = "bad"\nadvisory_only = true')
    assert "advisory-only" in score("--maps", "maps", "--recipe", "recipe.toml")
    assert second_wafers_files() == {".png"}


def test_explanations_name_the_program_of_a_planted_defect(score, lot, tmp_path):
    score("--explain", "why.jsonl")
    lines = map(json.loads, (tmp_path / "why.jsonl").read_text().splitlines())
    worst = {
        (line["wf_key"], line["die_x"], line["die_y"]): max(line["programs"], key=line["programs"].get)
        for line in lines
    }
    assert np.mean([worst.get((d.wf_key, d.die_x, d.die_y)) == d.culprit for d in lot.defects]) > 0.7


def test_one_die_is_explained_test_by_test(score, lot, tmp_path):
    defect = lot.defects[0]
    score("--explain", "why.jsonl", f"--die={defect.die_x},{defect.die_y}")
    line = json.loads((tmp_path / "why.jsonl").read_text().splitlines()[0])
    test = line["top_tests"][0]
    assert line["tests"][test]["measured"] == pytest.approx(
        lot.wafers[0].values[defect.row, lot.wafers[0].tests.index(test)]
    )
    assert line["tests"][test]["residual"] > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--yield", "95"], "between 0 and 1"),
        (["--out", "lot.parquet"], "overwritten"),
        (["--out", "out.txt"], "csv"),
        (["--die", "1,1"], "--explain"),
        (["--die", "99,99", "--explain", "why.jsonl"], "No die"),
    ],
)
def test_wrong_options_name_the_cause_and_write_nothing(score, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        score(*options)
    assert [path.name for path in tmp_path.iterdir()] == ["lot.parquet"]


def test_the_command_and_the_service_start_without_pandas_or_torch(bundle, lot, tmp_path):
    write_die_table(lot.wafers, tmp_path / "lot.parquet")
    arguments = ["score", tmp_path / "lot.parquet", "--model", bundle, "--out", tmp_path / "out.csv"]
    script = (
        "import atexit, sys; from waferscreen.cli.main import main; import waferscreen.server.run;"
        "atexit.register(lambda: print({'pandas', 'torch'} & set(sys.modules))); main()"
    )
    printed = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    assert printed.stdout.endswith("out.csv.\nset()\n")
