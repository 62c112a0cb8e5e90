"""The service on Postgres: a lot from first byte to reply, its stages, latency, queries and maps."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from prometheus_client.parser import text_string_to_metric_families
from threadpoolctl import threadpool_limits

from benchmarks.speed.bench import (
    IDS,
    LARGE,
    NARROW,
    SMALL,
    Bench,
    command,
    frame,
    pandas_z_scores,
    peak_mib,
    row,
    seconds,
)
from benchmarks.speed.scoring import fitted_lof
from tests.servers.postgres import Postgres
from tests.servers.service import RunningService
from waferscreen.outputs.tables import write_die_table
from waferscreen_model.parallel import cores

_SMALL_LOTS = 200
_SECONDS_UNTIL_AN_ENGINEER_LOOKS = 3  # by when the lot is in the cache
_ORIENTATION = {"flat": "down", "x_grows": "right", "y_grows": "down"}
_FETCHES = {
    "A page of flagged dies": "/v1/dies?decision=screen",
    "SINF map": "/v1/wafers/1/maps/sinf",
    "E142 map": "/v1/wafers/1/maps/e142",
    "PNG map": "/v1/wafers/1/maps/png",
    "A wafer's first explanation": "/v1/wafers/2/dies/1000/explanation",
    "Look-alikes": "/v1/wafers/2/dies/1000/similar",
    "Another yield on the latest lots": "/v1/products/demo/what-if?target_yield=0.99",
}


@contextmanager
def fresh_service(*models: Path) -> Iterator[RunningService]:
    with (
        Postgres() as postgres,
        tempfile.TemporaryDirectory() as folder,
        RunningService(folder, postgres.new_database(), models) as service,
    ):
        yield service


def post(
    service: RunningService, path: Path, accept: str = "application/json", product: str = "demo"
) -> httpx.Response:
    with path.open("rb") as stream:
        blocks = iter(partial(stream.read, 2**20), b"")
        headers = {"Content-Length": str(path.stat().st_size), "Accept": accept}
        return service.client.post(f"/v1/products/{product}/lots", content=blocks, headers=headers).raise_for_status()


def large_lot(bench: Bench) -> list[dict]:
    path, model = bench.parquet(LARGE), bench.model(LARGE)
    with fresh_service(model) as service, ThreadPoolExecutor(1) as pool:
        service.client.patch("/v1/products/demo/recipe", json={"maps": _ORIENTATION}).raise_for_status()
        posting, checks = pool.submit(seconds, partial(post, service, path)), []
        while not posting.done():
            checks.append(seconds(lambda: service.client.get("/healthz").raise_for_status()))
            time.sleep(0.2)
        peak, stages = peak_mib(service.process.pid), _stages(service)
        time.sleep(_SECONDS_UNTIL_AN_ENGINEER_LOOKS)
        fetches = [
            row(name, seconds(lambda url=url: service.client.get(url).raise_for_status()))
            for name, url in _FETCHES.items()
        ]
    run = command("score", path, "--model", model, "--out", bench.work / "scores.parquet")
    return [
        row(f"POST {LARGE}", posting.result(), "plain script", _plain_script(bench, path), peak_mib=peak),
        *(row(f"... stage {stage}, summed over threads", total) for stage, total in stages.items()),
        row("... slowest health check meanwhile", max(checks)),
        *fetches,
        row(f"`score` {LARGE}", run.seconds, peak_mib=run.peak_mib),
    ]


def _stages(service: RunningService) -> dict[str, float]:
    families = text_string_to_metric_families(service.client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if "stage" in sample.labels)
    return {sample.labels["stage"]: sample.value for sample in samples if sample.name.endswith("_sum") and sample.value}


def _plain_script(bench: Bench, path: Path) -> float:
    with Postgres() as postgres, threadpool_limits(cores(), "blas"):
        lof, url = fitted_lof(bench, LARGE), postgres.new_database().replace("://", "+psycopg://")

        def script() -> None:
            table = pd.read_parquet(path).query("passed")
            scores = lof.decision_function(pandas_z_scores(table, [name for name in table if "__" in name]).to_numpy())
            table[IDS].assign(score=scores, screened=scores > lof.threshold_).to_sql("dies", url, index=False)

        return seconds(script)


def narrow_lot(bench: Bench) -> list[dict]:
    """The usual shape for power devices, on SQLite."""
    path, wafers = bench.parquet(NARROW), bench.lot(NARROW)
    with tempfile.TemporaryDirectory() as folder, RunningService(folder, models=[bench.model(NARROW)]) as service:
        ours = seconds(partial(post, service, path, "application/vnd.apache.parquet"))
        stages = _stages(service)
    lof, table = fitted_lof(bench, NARROW), frame(wafers)
    theirs = seconds(lambda: lof.decision_function(pandas_z_scores(table, wafers[0].tests).to_numpy()))
    return [
        row(f"POST {NARROW}", ours, "pandas z-score, LOF", theirs),
        *(row(f"... stage {stage}, summed over threads", total) for stage, total in stages.items()),
    ]


def growth(bench: Bench) -> list[dict]:
    """A tenth of the large lot's dies or tests, and the first again with ten times as many lots stored."""
    few_dies, few_tests, rows = replace(LARGE, dies=LARGE.dies // 10), replace(LARGE, tests=LARGE.tests // 10), []
    for size in (few_dies, few_tests):
        path, model = bench.parquet(size), bench.work / "models" / f"growth-{size.dies}-{size.tests}"
        if not model.exists():
            command("train", bench.parquet(bench.training_lot(size), "TRAIN"), "--product", "demo", "--out", model)
        with fresh_service(model) as service:
            ours = seconds(partial(post, service, path))
            rows.append(row(f"POST {size}", ours, peak_mib=peak_mib(service.process.pid)))
    size, path, times = replace(SMALL, wafers=25), bench.work / "lot.parquet", []
    with fresh_service(bench.model(SMALL)) as service:
        for stored in range(33):
            write_die_table(bench.lot(size, f"L{stored}"), path)
            times.append(seconds(partial(post, service, path)))
            if stored in (5, 32):
                what = f"POST {size} with {stored - 2} lots stored"
                rows.append(row(what, np.median(times[-3:]), peak_mib=peak_mib(service.process.pid)))
    return rows


def small_lot(bench: Bench) -> list[dict]:
    path, times = bench.work / "small.parquet", []
    with fresh_service(bench.model(SMALL)) as service:
        for wafer in bench.lot(replace(SMALL, wafers=_SMALL_LOTS + 1)):
            write_die_table([wafer], path)
            times.append(seconds(partial(post, service, path)))
    figures = {
        "first after start-up": times[0],
        "median": np.median(times[1:]),
        "99th percentile": np.quantile(times[1:], 0.99),
    }
    return [row(f"POST {SMALL}, {name}", value) for name, value in figures.items()]
