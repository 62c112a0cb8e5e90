"""Schemathesis sends what the OpenAPI document allows, and what it forbids. No reply may be a 5xx."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from benchmarks.drills.stage import perform, serving
from tests.service.floor import Floor, first

_MAX_SECONDS = 1800


def run_schemathesis(service, folder, parameters, options):
    folder.mkdir()
    lines = (f'"path.{name}" = {json.dumps(value)}' for name, value in parameters.items())
    (folder / "schemathesis.toml").write_text("\n".join(["[parameters]", *lines]))
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", *options]
    command += ["--checks=not_a_server_error", f"--header=Authorization: Bearer {service.key}", "--no-color"]
    command += ["--max-redirects=0", "--request-timeout=120", "--suppress-health-check=all", "--warnings=off"]
    env = service.env | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=_MAX_SECONDS)
    errors = [line for line in service.log.splitlines() if '"ERROR"' in line]
    assert done.returncode == 0, "\n".join([done.stdout, done.stderr, *errors[:10]])
    return int(re.search(r"Tested: (\d+)", done.stdout)[1])


def drill(stage, sqlite: bool = False, examples: int = 25, phases: str = "coverage,fuzzing", seed: int = 0):
    options = [f"--max-examples={examples}", f"--phases={phases}", f"--seed={seed}"]
    with serving(stage, sqlite) as service:
        reply = Floor(service.client).submit(*stage.fab.lot("L1", wafers=2, seed=seed, defect_rate=0.02).wafers)
        die = first(reply, "screen")
        stored = {"product": "demo", "version": reply["model_version"], "submission_id": reply["id"]}
        stored |= {"lot_id": reply["wafers"][0]["lot_id"], "wafer_id": die["wafer_id"], "row": die["die_row"]}
        # Random ids mostly end in a 404, so one pass is held to those of things that exist.
        run_schemathesis(service, stage.folder / "stored-ids", stored, options)
        operations = run_schemathesis(service, stage.folder / "any-ids", {}, options)
        statuses = Counter(re.findall(r'"status": ?(\d+)', service.log))
    assert statuses and max(statuses) < "500", statuses
    return {"operations": operations, "requests": statuses.total(), "statuses": dict(sorted(statuses.items()))}


if __name__ == "__main__":
    perform(drill)
