"""Two replicas behind nginx, on Postgres and S3, get duplicates and pieces of wafers through a model swap and a kill.

Each wafer must end with the decisions that `waferscreen score` gives for its pieces and its recorded model.
"""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import httpx
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.drills.stage import PARQUET, perform, swap_model, table_of, verdicts, waferscreen
from tests.servers.nginx import Nginx
from tests.servers.postgres import Postgres
from tests.servers.s3 import S3
from tests.servers.service import RunningService, clean_environment
from tests.service.floor import LOTS, Floor
from waferscreen.outputs.tables import write_die_table

CLIENTS = 16
PIECES = 4
COPIES = 2
MAX_ATTEMPTS = 30


def pieces_of(wafer, rng):
    """Three parts, and a reprobe an hour later on which some dies measure otherwise. Its time outranks its arrival."""
    wafer = replace(wafer, tested_at=np.full(len(wafer), 1.9e9))
    rows = rng.permutation(len(wafer))
    again = wafer.take(rows[:20])
    reprobe = replace(again, values=again.values[::-1], tested_at=again.tested_at + 3600)
    return [*map(wafer.take, np.array_split(rows, PIECES - 1)), reprobe]


def write_sendings(stage, lots, rng):
    """Shuffled within a lot only, so that the pieces and copies of a wafer are in flight together."""
    sendings = []
    for lot in range(lots):
        wafers = stage.fab.lot(f"L{lot}", wafers=2, seed=lot, defect_rate=0.02).wafers
        pieces = [piece for wafer in wafers for piece in pieces_of(wafer, rng)]
        paths = [stage.folder / "pieces" / f"{lot}-{number}.parquet" for number in range(len(pieces))]
        for piece, path in zip(pieces, paths, strict=True):
            write_die_table([piece], path)
        sendings += rng.permutation(paths * COPIES).tolist()
    return sendings


def send(client, path):
    """The status of each attempt."""
    statuses = []
    for _ in range(MAX_ATTEMPTS):
        statuses.append(client.post(LOTS, content=path.read_bytes(), headers=PARQUET).status_code)
        if statuses[-1] in (200, 201):
            return statuses
        assert statuses[-1] in (429, 502, 503), statuses
        time.sleep(1)
    raise TimeoutError(f"{path.name} got {statuses}")


def start_replicas(stage, stack):
    """At the same moment, so that both try to migrate the empty database."""
    url, s3 = stack.enter_context(Postgres()).new_database(), stack.enter_context(S3())
    first = RunningService(stage.folder / "first", url, [stage.model], s3.env)
    second = RunningService(stage.folder / "second", url, [stage.model], s3.env, first.key)
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(stack.enter_context, (first, second)))


def scored_offline(stage, model):
    out = stage.folder / f"{model.name}.parquet"
    waferscreen(clean_environment(), "score", stage.folder / "pieces", "--model", model, "--out", out)
    return pq.read_table(out)


def check_wafer(floor, wafer, expected):
    mine = expected.filter((pc.field("lot_key") == wafer["lot_key"]) & (pc.field("wf_key") == wafer["wf_key"]))
    stored = table_of(floor.client.get(f"/v1/wafers/{wafer['id']}/dies", headers=PARQUET))
    assert verdicts(stored) == verdicts(mine), f"wafer {wafer['id']} differs from `score`"
    revisions = floor.get(f"/v1/wafers/{wafer['id']}/revisions")["items"]
    assert [one["model_version"] for one in revisions] == [wafer["model_version"]] * PIECES, revisions
    return len(stored)


def drill(stage, lots: int = 40, seed: int = 0):
    sendings, second_model = write_sendings(stage, lots, np.random.default_rng(seed)), stage.second_model
    with ExitStack() as stack:
        doomed, survivor = start_replicas(stage, stack)
        proxy = stack.enter_context(Nginx(stage.folder / "nginx", [doomed.port, survivor.port]))
        client = httpx.Client(base_url=proxy.url, headers=doomed.client.headers, timeout=300, trust_env=False)
        floor = Floor(stack.enter_context(client))
        old = floor.get("/v1/products")["items"][0]["model_version"]
        with ThreadPoolExecutor(CLIENTS) as pool:
            # The second half waits for the swap, however slow that is.
            half = len(sendings) // 2
            sent = [pool.submit(send, client, path) for path in sendings[:half]]
            sent[half // 4].result()
            # Only the replica that is about to be killed is told.
            new = swap_model(Floor(doomed.client), second_model)
            sent += [pool.submit(send, client, path) for path in sendings[half:]]
            sent[half + half // 4].result()
            doomed.kill()
            unanswered_at_kill = sum(not one.done() for one in sent)
        statuses = Counter(status for one in sent for status in one.result())
        expected = {old: scored_offline(stage, stage.model), new: scored_offline(stage, second_model)}
        wafers = floor.all_pages("/v1/wafers")
        dies = sum(check_wafer(floor, wafer, expected[wafer["model_version"]]) for wafer in wafers)
        cut_off = (proxy.folder / "log").read_text().count("reading response header from upstream")
    assert len(wafers) == 2 * lots and unanswered_at_kill
    assert max(wafers, key=lambda wafer: wafer["received_at"])["model_version"] == new, "the swap was not seen"
    return {
        "wafers": len(wafers),
        "dies_equal_to_score": dies,
        "wafers_by_model": dict(Counter(wafer["model_version"] for wafer in wafers)),
        "posts": {str(status): count for status, count in statuses.items()},
        "cut_off_by_the_kill": cut_off,
    }


if __name__ == "__main__":
    perform(drill)
