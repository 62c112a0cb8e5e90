"""The real commands against a real service, with a key that may only submit."""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from tests.servers.processes import free_port, wait_until
from tests.servers.service import RunningService, clean_environment
from waferscreen.outputs.tables import write_die_table

MAPS = {".sinf", ".xml", ".png", ".csv"}
HELD = {".hold.txt", ".png", ".csv"}


@pytest.fixture(scope="module")
def server(tmp_path_factory, bundle):
    with RunningService(tmp_path_factory.mktemp("data"), models=[bundle]) as running:
        made = running.client.post("/v1/keys", json={"name": "floor", "role": "submit"}).raise_for_status().json()
        running.floor_env = clean_environment(url=running.url, key=made["key"]) | {"NO_PROXY": "127.0.0.1"}
        yield running


def command(*arguments):
    return [sys.executable, "-m", "waferscreen", *map(str, arguments)]


def submit(server, folder, *arguments):
    line = command("submit", "--settle=0", *arguments)
    return subprocess.run(line, cwd=folder, env=server.floor_env, capture_output=True, text=True, timeout=120)


@contextmanager
def watching(server, folder):
    """Yields a function that gives the log so far."""
    line, log = command("watch", "in", "--settle=0.2", "--interval=0.1"), folder / "log"
    with log.open("w") as out, subprocess.Popen(line, cwd=folder, env=server.floor_env, stdout=out, stderr=out) as run:
        try:
            yield log.read_text
        finally:
            run.terminate()
    assert run.returncode == 0, log.read_text()


def suffixes(folder, wafer):
    stem = f"{wafer.lot_key}_{wafer.wf_key}"
    return {path.name.removeprefix(stem) for path in (folder / "outbox/demo").glob(f"{stem}.*")}


def test_submit_writes_maps_and_sets_a_refused_file_aside(server, fab, tmp_path):
    (wafer,) = fab.lot("S1", wafers=1, seed=11).wafers
    write_die_table([wafer], tmp_path / "good.parquet")
    (tmp_path / "bad.csv").write_text("a\n1\nopen\n")
    done = submit(server, tmp_path, "bad.csv", "good.parquet")
    assert done.returncode == 1 and "1 of 2 files were refused" in done.stderr and f"{len(wafer)} dies" in done.stdout
    assert suffixes(tmp_path, wafer) == MAPS
    (aside,) = tmp_path.glob("outbox/_refused/*/bad.csv")
    assert aside.read_text() == (tmp_path / "bad.csv").read_text()
    assert "line 3" in aside.with_name("bad.csv.reason.txt").read_text()

    assert submit(server, tmp_path, "good.parquet", "--outbox=again").returncode == 0
    name = f"demo/S1_{wafer.wf_key}.sinf"
    assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "outbox" / name).read_bytes()


def test_submit_names_a_wrong_key_or_a_service_that_stays_away(server, tmp_path):
    (tmp_path / "a.csv").write_text("a\n1\n")
    wrong = submit(server, tmp_path, "a.csv", "--key=wrong")
    away = submit(server, tmp_path, "a.csv", f"--url=http://127.0.0.1:{free_port()}", "--patience=0")
    assert wrong.returncode == away.returncode == 1
    assert "key" in wrong.stderr and "No answer from" in away.stderr and "Traceback" not in wrong.stderr + away.stderr
    assert not (tmp_path / "outbox/_refused").exists()


def test_watch_follows_a_wafer_through_a_pause_a_hold_a_release_an_outage_and_a_restart(server, fab, tmp_path):
    (wafer,) = fab.lot("W1", wafers=1, seed=12).wafers
    write_die_table([wafer], tmp_path / "whole.parquet")
    whole, first = (tmp_path / "whole.parquet").read_bytes(), tmp_path / "in/first.parquet"
    first.parent.mkdir()
    first.write_bytes(whole[:1000])
    e142 = tmp_path / f"outbox/demo/W1_{wafer.wf_key}.xml"

    def dispose(action):
        (stored,) = server.client.get("/v1/wafers", params={"lot_key": "W1"}).json()["items"]
        body = {"action": action, "comment": "as agreed"}
        server.client.post(f"/v1/wafers/{stored['id']}/dispositions", json=body).raise_for_status()

    with watching(server, tmp_path) as log:
        wait_until(lambda: "Waiting for first.parquet" in log(), "the cut file to be seen")
        first.write_bytes(whole)
        wait_until(lambda: suffixes(tmp_path, wafer) == MAPS, "the maps")
        held = wafer.take(np.flatnonzero(wafer.passed)[:30])
        write_die_table([replace(held, aborted=~held.aborted)], tmp_path / "in/aborted.parquet")
        wait_until(lambda: suffixes(tmp_path, wafer) == HELD, "the hold notice")
        dispose("release")
        wait_until(lambda: suffixes(tmp_path, wafer) == MAPS, "the maps to return")
        server.kill()
        write_die_table([held], tmp_path / "in/reprobe.csv")
        wait_until(lambda: "Trying again" in log(), "the outage to be seen")
        server.start()
        wait_until(lambda: 'MapVersion="3"' in e142.read_text(), "the third revision")

    dispose("scrap")
    with watching(server, tmp_path) as log:
        wait_until(lambda: suffixes(tmp_path, wafer) == HELD, "the maps to be withdrawn")
    assert "dies" not in log() and not (tmp_path / "outbox/_refused").exists()
    assert first.read_bytes() == whole and len(list(first.parent.iterdir())) == 3
