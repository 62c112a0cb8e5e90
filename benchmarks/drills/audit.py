"""After a reprobe, a model swap and a restore from backup, `waferscreen audit` must tell a die's every past state."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow.parquet as pq

from benchmarks.drills.stage import PARQUET, perform, serving, swap_model, table_of, waferscreen
from tests.servers.postgres import Postgres
from tests.servers.s3 import S3
from tests.servers.service import clean_environment
from tests.service.floor import Floor, as_file, die_path, first, retested


@dataclass(frozen=True)
class Moment:
    """What the service said at the time."""

    time: datetime
    die: dict
    wafer: dict
    ink_map: bytes
    inputs: list
    dispositions: list


def observe(floor, die, sent):
    path = f"/v1/wafers/{die['wafer_id']}"
    result = table_of(floor.client.get(f"{path}/dies", headers=PARQUET)).to_pylist()[die["die_row"]]
    ink_map, made = floor.call("GET", f"{path}/maps/sinf", 200).content, floor.get(f"{path}/dispositions")["items"]
    return Moment(datetime.now(UTC), result, floor.get(path), ink_map, [as_file([piece]) for piece in sent], made)


def live_through(stage, floor):
    """A die is screened and released; a reprobe voids the release; another model and recipe rescore it."""
    (wafer,) = stage.fab.lot("L1", wafers=1, seed=0, defect_rate=0.01).wafers
    floor.set_recipe(limits={"screen_factor": 1000})
    reply = floor.submit(wafer)
    die = first(reply, "screen")
    reprobe = retested(wafer, die["die_row"], like=first(reply, "pass")["die_row"])
    floor.dispose(die_path(die), "release")
    yield observe(floor, die, [wafer])
    floor.submit(reprobe)
    yield observe(floor, die, [wafer, reprobe])
    swap_model(floor, stage.second_model)
    floor.set_recipe(target_yield=0.97, limits={"screen_factor": 1000})
    floor.post(f"/v1/wafers/{die['wafer_id']}/rescore")
    floor.dispose(die_path(die), "scrap")
    yield observe(floor, die, [wafer, reprobe])


def audited(env, moment, out):
    die = moment.die
    names = ["--lot", die["lot_key"], "--wafer", die["wf_key"], f"--die={die['die_x']},{die['die_y']}"]
    waferscreen(env, "audit", *names, "--as-of", moment.time.isoformat(), "--out", out)
    dossier = json.loads((out / "dossier.json").read_text())
    revision, issued = dossier["revisions"][-1], dossier["issued_maps"][-1]
    assert dossier["die"] == die and dossier["dispositions"] == moment.dispositions
    assert (dossier["reproduced"]["decision"], dossier["reproduced"]["score"]) == (die["decision"], die["score"])
    assert all(revision[name] == moment.wafer[name] for name in ("model_version", "recipe_version"))
    assert ((out / issued["path"]).read_bytes(), issued["die_is_good"]) == (moment.ink_map, die["ships"])
    assert [path.read_bytes() for path in sorted((out / "inputs").iterdir())] == moment.inputs
    return f"revision {revision['number']}, {die['decision']}, {'ships' if die['ships'] else 'does not ship'}"


def check_alone(out, die):
    """The dossier is enough to make the decision with no database."""
    options = ["--model", out / "model", "--recipe", out / "recipe.json", "--out", out / "again.parquet"]
    waferscreen(clean_environment(), "score", out / "inputs", *options)
    again = pq.read_table(out / "again.parquet").to_pylist()[die["die_row"]]
    assert (again["decision"], again["score"]) == (die["decision"], die["score"])


def drill(stage, sqlite: bool = False):
    """Without --sqlite, from Postgres and a disk to another Postgres and S3."""
    with serving(stage, sqlite) as service:
        moments = list(live_through(stage, Floor(service.client)))
        waferscreen(service.env, "backup", stage.folder / "backup")
    shutil.rmtree(stage.folder / "data")
    with ExitStack() as stack:
        url = None if sqlite else stack.enter_context(Postgres()).new_database()
        env = clean_environment(data_dir=stage.folder / "restored", database_url=url)
        env |= {} if sqlite else stack.enter_context(S3()).env
        waferscreen(env, "restore", stage.folder / "backup")
        states = [audited(env, moment, stage.folder / f"dossier-{at}") for at, moment in enumerate(moments)]
    check_alone(stage.folder / "dossier-2", moments[2].die)
    return {"reproduced": states}


if __name__ == "__main__":
    perform(drill)
