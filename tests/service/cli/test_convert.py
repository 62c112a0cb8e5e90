import json

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from waferscreen.cli.main import build_app
from waferscreen_model.errors import InputError

IDS = ["lot_key", "wf_key", "die_x", "die_y", "part_id", "tested_at", "site", "hard_bin", "soft_bin", "passed"]


def convert(*arguments):
    return CliRunner().invoke(build_app(), ["convert", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_real_files_match_what_independent_readers_found(sample_data, tmp_path, suffix):
    out = tmp_path / f"dies{suffix}"
    for name, expected in json.loads((sample_data / "stdf/expected.json").read_text()).items():
        convert(sample_data / "stdf" / name, "--out", out)
        table = (pyarrow.csv.read_csv if suffix == ".csv" else pq.read_table)(out)
        values = np.array([column.to_numpy() for column in table.drop_columns(IDS).columns], dtype=np.float32)
        del expected["part_records"]
        assert {
            "dies": len(table),
            "passing_dies": sum(table["passed"].to_pylist()),
            "dies_with_results": np.isfinite(values).any(axis=0).sum(),
            "sites": len(table["site"].unique()),
            "has_coordinates": table["die_x"].null_count == 0,
            "tests_with_results": len(values),
            "usable_results": np.isfinite(values).sum(),
            "sum_of_asinh_of_results": round(np.nansum(np.arcsinh(values.astype(float))), 3),
        } == expected, name


def test_reading_options_reach_the_reader(tmp_path):
    (tmp_path / "in.csv").write_text("Lot;Chip;Bin;a\nL_9;7;1;9\nL_9;7;2;1,234\n")
    options = ["--column", "Chip=part_id", "--good-bin", "2", "--unique-part-ids", "--decimal", ","]
    options += ["--id-pattern", "lot=(?P<lot>[^_]+)"]
    result = convert(tmp_path / "in.csv", "--out", tmp_path / "out.csv", *options)
    assert "1 dies and 1 tests" in result.output and "merged 1 rows as retests" in result.output
    assert (tmp_path / "out.csv").read_text().splitlines()[1] == '"L","",,,"7",,,2,,true,1.234'


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["in.csv", "--out", "out.txt"], "end its name in .csv or .parquet"),
        (["in.csv", "--out", "in.csv"], "also an input"),
        (["gone.csv", "--out", "out.csv"], "no such file"),
        (["in.csv", "--out", "out.csv", "--column", "a"], "NAME=ROLE"),
        (["in.csv", "--out", "out.csv", "--column", "a=wafer"], "choose one of lot_key, wf_key"),
    ],
)
def test_mistake_names_its_cause_and_writes_nothing(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text("a\n1\n")
    with pytest.raises(InputError, match=cause):
        convert(*arguments)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["a\n1\n"]
