"""Runs the `sh` and `python` blocks of the tutorial and the README, as a reader would."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd

from tests.servers.processes import free_port
from tests.servers.service import clean_environment

ROOT = Path(__file__).parents[2]


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


def follow(page, folder):
    """What the page's blocks print when they run in order, in one shell that stops at the first error."""
    port = free_port()
    steps = [
        code if language == "sh" else f"python3 <<'END'\n{code}END\n" for language, code in blocks(page, "sh", "python")
    ]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = clean_environment(url=f"http://127.0.0.1:{port}") | {"PATH": path, "no_proxy": "127.0.0.1"}
    command = ["bash", "-e", "-c", "".join(steps).replace("8000", str(port))]
    log = folder / "printed.txt"
    with log.open("w") as out:
        shell = subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=out, start_new_session=True)
    try:
        assert shell.wait(600) == 0, log.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
    return log.read_text()


def without_figures(line):
    """Another processor trains a slightly different model."""
    return re.sub(r"\b\w*\d[\w.,]*|\b[a-f]{16}\b", "#", " ".join(line.split()))


def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path):
    printed = follow("docs/tutorial.md", tmp_path)
    shown = [line for _, text in blocks("docs/tutorial.md", "text") for line in text.splitlines()]
    assert set(map(without_figures, shown)) - set(map(without_figures, printed.splitlines())) == set()
    assert '"decision":"screen"' in printed
    assert (tmp_path / "outbox/demo/SIM-05_01.sinf").exists()
    assert (tmp_path / "outbox/demo/SIM-04_03.hold.txt").exists()
    worked = pd.read_csv(tmp_path / "results.csv").query("wf_key == 1 and die_x == 0 and die_y == -16").iloc[0]
    assert worked.decision == "screen"
    assert worked.top_tests.startswith("delay__t083")


def test_the_readme_runs(tmp_path):
    printed = follow("README.md", tmp_path)
    assert "measured" in printed
    assert '"decision":"screen"' in printed
    assert (tmp_path / "maps/SIM-01_01.sinf").exists()
