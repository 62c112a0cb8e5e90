import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import waferscreen
from tests.quick import QUICK
from tests.service.probing import at, probed, with_dies
from waferscreen.cli.main import build_app
from waferscreen.client.connection import Connection
from waferscreen.outputs.tables import write_die_table
from waferscreen_model.training.presets import PRESETS

KEYS, VERDICT = ["lot_key", "wf_key", "die_x", "die_y"], ["decision", "score", "ships", "screened_before", "attempts"]


@pytest.fixture(scope="module")
def model(bundle):
    return waferscreen.load(bundle)


@pytest.fixture(scope="module")
def lot(fab):
    return fab.lot("L1", wafers=2, seed=4, defect_rate=0.02)


@pytest.fixture(scope="module")
def files(lot, model, tmp_path_factory):
    """The first wafer's most ordinary die is an outlier at first, and is then retested clean."""
    folder, (wafer, other) = tmp_path_factory.mktemp("files"), lot.wafers
    row = np.nanargmin(model.scorer.score(wafer).score)
    write_die_table([at(with_dies(wafer, [row], probed(wafer, row, "outlier")), 0), other], folder / "1.parquet")
    write_die_table([probed(wafer, row, hours=1)], folder / "2.parquet")
    return folder


@pytest.fixture
def dies(files):
    shuffled = waferscreen.read(files).sample(frac=1, random_state=0)
    return shuffled.set_axis([f"die {number}" for number in shuffled.index])


@pytest.fixture
def client(embedded):
    client = waferscreen.Client(key="unused")
    client._connection = Connection(embedded.client)
    return client


def verdicts(results):
    return results.set_index(KEYS).sort_index()[VERDICT]


def test_python_the_command_and_http_decide_alike_in_any_row_order(model, bundle, files, dies, client, tmp_path):
    results = model.screen(dies)
    assert results.index.equals(dies.index) and results[KEYS].equals(dies[KEYS])
    assert (results["screened_before"] & ~results["ships"]).sum() == 1
    CliRunner().invoke(build_app(), ["score", str(files), f"--model={bundle}", f"--out={tmp_path / 'out.parquet'}"])
    others = pd.read_parquet(tmp_path / "out.parquet"), model.screen(files), client.submit(dies, "demo")
    for other in (*others, client.submit(files, "demo")):
        pd.testing.assert_frame_equal(verdicts(other), verdicts(results), check_dtype=False, check_index_type=False)
    stored = client.dies(product="demo", lot_key=None).set_index(KEYS).sort_index()
    assert stored["ships"].tolist() == verdicts(results)["ships"].tolist()
    assert len(client.dies(decision="screen")) == (results["decision"] == "screen").sum()
    assert client.dies(since=pd.Timestamp("2999-01-01")).empty
    with pytest.raises(waferscreen.RefusedError, match="no product"):
        client.submit(dies, "other")


def test_rows_that_retest_a_die_all_get_its_result(model, dies):
    failed = dies[dies["passed"]].head(1).assign(passed=False, tested_at=pd.Timestamp("2030-01-01", tz="UTC"))
    results = model.screen(pd.concat([dies, failed]))
    assert results.loc[failed.index, "decision"].tolist() == ["fail", "fail"]


@pytest.mark.parametrize(
    "reshape",
    [
        lambda dies: dies.set_index(KEYS),
        lambda dies: dies.convert_dtypes(),
        lambda dies: dies.convert_dtypes(dtype_backend="pyarrow"),
        lambda dies: dies.astype(object),
        lambda dies: dies.astype({"wf_key": "category", "die_x": float}).rename(columns={"die_x": "X", "die_y": "Y"}),
        lambda dies: pickle.loads(pickle.dumps(dies)),
    ],
)
def test_any_kind_of_frame_gets_the_same_decisions(model, dies, reshape):
    expected, other = model.screen(dies), reshape(dies)
    assert model.screen(other)[["decision", "ships"]].equals(expected[["decision", "ships"]].set_axis(other.index))


def test_a_long_table_gets_a_row_for_each_die(model, lot, tmp_path):
    write_die_table(lot.wafers[:1], tmp_path / "wide.parquet")
    wide = pd.read_parquet(tmp_path / "wide.parquet")
    long = wide.melt([*KEYS, "site", "passed"], list(lot.wafers[0].tests), "test_name")
    assert model.screen(long)["decision"].equals(model.screen(wide)["decision"])


def test_settings_are_a_recipes_and_errors_are_the_commands(model, dies, tmp_path):
    (tmp_path / "recipe.toml").write_text("target_yield = 0.9")
    given = ({"recipe": tmp_path / "recipe.toml"}, {}, {"recipe": tmp_path / "recipe.toml", "target_yield": 0.99})
    screened = [(model.screen(dies, **settings)["decision"] == "screen").sum() for settings in given]
    assert screened[0] > screened[1] > screened[2]
    for wrong, settings, message in (
        (dies, {"target_yeild": 0.9}, "target_yeild"),
        (dies.iloc[:, :14], {}, "lacks 3"),
        (dies.iloc[:0], {}, "no rows"),
        (dies.to_numpy(), {}, "DataFrame"),
        (tmp_path / "absent", {}, "no such file"),
    ):
        with pytest.raises(waferscreen.InputError, match=message):
            model.screen(wrong, **settings)


def test_a_hold_is_a_warning_and_nothing_of_its_wafer_ships(model, dies):
    dies.loc[dies["wf_key"] == "02", dies.columns[-1]] = np.nan
    with pytest.warns(UserWarning, match="Wafer 02 of lot L1 is held"):
        results = model.screen(dies)
    assert results.groupby("wf_key")["ships"].any().tolist() == [True, False] and results.attrs["holds"]


def test_screened_dies_are_explained_under_their_labels_and_drawn(model, dies):
    results, why = model.screen(dies), model.explain(dies)
    screened = results[results["decision"] == "screen"]
    assert why.index.equals(screened.index.repeat(5))
    assert np.mean(why["test"].iloc[::5] == screened["top_tests"].str[0]) > 0.7
    assert why["measured"].iloc[-1] == dies.loc[why.index[-1], why["test"].iloc[-1]]
    label = results.index[results["ships"]][0]
    one = model.explain(dies, [label], top=None)
    assert sorted(one["test"]) == sorted(model.manifest.tests) and one["unit"].any()
    assert list(waferscreen.plot_explanation(one).data[0].x) == one["deviation"].tolist()
    wafer = results[results["wf_key"] == "01"]
    assert sum(len(trace.x) for trace in waferscreen.plot_wafer(wafer).data) == len(wafer)
    with pytest.raises(waferscreen.InputError, match="one wafer"):
        waferscreen.plot_wafer(results)


def test_units_and_limits_survive_reading_and_training_and_the_model_is_saved(dies, lot, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(PRESETS, "default", QUICK)
    dies.to_parquet(tmp_path / "dies.parquet")
    table = pd.read_parquet(tmp_path / "dies.parquet").query("site >= 0")
    trained = waferscreen.train(table, product="hot", exclude="t001", seed=1, target_yield=0.9)
    test, spec = next(iter(lot.wafers[0].specs.items()))
    assert (trained.manifest.units[test], trained.manifest.target_yield) == (spec.unit, 0.9)
    assert trained.manifest.limits and "'hot'" in repr(trained) and not capsys.readouterr().err
    trained.save(tmp_path / "model")
    for copy in (waferscreen.load(tmp_path / "model"), pickle.loads(pickle.dumps(trained))):
        assert copy.screen(table)["score"].equals(trained.screen(table)["score"])


def test_a_model_of_the_first_format_is_saved_as_it_was(tmp_path):
    zipfile.ZipFile(Path(__file__).parents[2] / "fixtures/bundle-1/parts.zip").extractall(tmp_path / "old")
    with pytest.warns(UserWarning, match="Retrain"):
        waferscreen.load(tmp_path / "old").save(tmp_path / "copy")
    assert all(
        path.read_bytes() == (tmp_path / "old" / path.name).read_bytes() for path in (tmp_path / "copy").iterdir()
    )


def test_evaluate_takes_failures_as_a_frame(model, dies, lot, tmp_path):
    failures = pd.DataFrame(lot.defects)[KEYS]
    costs = {"die_cost": 1, "escape_cost": 1e4, "defect_ppm": 100, "report": tmp_path / "report.html"}
    found = waferscreen.evaluate(dies, model, failures=failures, yields=[0.9], **costs)
    assert found.loc[(0.9, "model"), "recall"] > found.loc[(0.9, "PAT"), "recall"]
    assert 0.5 <= found.attrs["cheapest_yield"] <= 1 and (tmp_path / "report.html").exists()


def test_a_die_that_failed_at_an_earlier_insertion_does_not_ship(model, lot, tmp_path):
    write_die_table(lot.wafers[1:], tmp_path / "hot.parquet")
    hot = waferscreen.read(tmp_path / "hot.parquet")
    cold, row = hot.copy(), model.screen(hot)["ships"].idxmax()
    cold.loc[row, "passed"] = False
    results = model.screen(hot, after={"cold": cold})
    assert not results["ships"][row] and "cold" in results["reason"][row]


def test_importing_the_package_imports_and_changes_nothing():
    script = (
        "import os, sys, warnings; before = dict(os.environ), list(warnings.filters), set(sys.modules);"
        "import waferscreen; assert before[:2] == (dict(os.environ), warnings.filters);"
        "assert not {'numpy', 'pandas', 'logging'} & (set(sys.modules) - before[2])"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
    assert all(getattr(waferscreen, name) for name in dir(waferscreen))
