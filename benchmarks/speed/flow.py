"""A lot's way through a fab, by each interface: cold, a reprobe, hot after cold, another yield, and an evaluation."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

import waferscreen
from benchmarks.speed.bench import Bench, Size, command, row, seconds
from benchmarks.speed.serving import fresh_service, post
from waferscreen.outputs.tables import write_die_table
from waferscreen_model.simulate import Fab
from waferscreen_model.wafer import Wafer

SIZES = (Size(1, 900, 150), Size(12, 5000, 700))
_REPROBED = 10  # every tenth die


@dataclass(frozen=True)
class _Files:
    cold: Path
    reprobe: Path
    hot: Path
    cold_model: Path
    hot_model: Path

    @classmethod
    def of(cls, bench: Bench, size: Size) -> Self:
        folder, fab = bench.work / f"flow-{size.tests}", Fab(tests=size.tests, dies=size.dies, seed=300)
        names = ("cold.parquet", "reprobe.parquet", "hot.parquet", "cold", "hot")
        files = cls(*(folder / name for name in names))
        if not (files.hot_model / "manifest.json").exists():
            folder.mkdir(exist_ok=True)
            for path, hot in ((files.cold, False), (files.hot, True)):
                write_die_table(fab.lot("TRAIN", -(-6000 // size.dies), hot=hot).wafers, path)
            command("train", files.cold, "--product", "cold", "--out", files.cold_model)
            command("train", files.hot, "--product", "hot", "--out", files.hot_model, "--after", f"cold={files.cold}")
            cold, hot = (fab.lot("NEW", size.wafers, defect_rate=0.002, hot=hot).wafers for hot in (False, True))
            for wafers, path in ((cold, files.cold), (hot, files.hot), (list(map(_reprobed, cold)), files.reprobe)):
                write_die_table(wafers, path)
        return files


def _reprobed(wafer: Wafer) -> Wafer:
    dies = wafer.take(np.arange(0, len(wafer), _REPROBED))
    noise = np.random.default_rng(0).standard_normal(dies.values.shape, np.float32) * np.nanstd(wafer.values, axis=0)
    return replace(dies, values=dies.values + noise / 100, tested_at=dies.tested_at + 3600)


def _by_command(files: _Files) -> dict[str, float]:
    out, cold_model = files.cold.with_name("scores.parquet"), ("--model", files.cold_model)
    after = ("--after", f"cold={files.cold}", "--after-model", f"cold={files.cold_model}")
    lines = {
        "cold": ("score", files.cold, *cold_model, "--out", out),
        "with a reprobe": ("score", files.cold, files.reprobe, *cold_model, "--out", out),
        "hot after cold": ("score", files.hot, "--model", files.hot_model, *after, "--out", out),
        "evaluate": ("evaluate", files.cold, *cold_model, "--plant", "--out", out.with_suffix(".html")),
    }
    return {job: min(command(*line).seconds for _ in range(2)) for job, line in lines.items()}


def _by_http(files: _Files) -> dict[str, float]:
    with fresh_service(files.cold_model, files.hot_model) as service:

        def get(url: str) -> None:
            service.client.get(url).raise_for_status()

        jobs = {
            "cold": partial(post, service, files.cold, product="cold"),
            "with a reprobe": partial(post, service, files.reprobe, product="cold"),
            "hot after cold": partial(post, service, files.hot, product="hot"),
            "another yield": partial(get, "/v1/products/hot/what-if?target_yield=0.99"),
            "another yield, as a page": partial(get, "/products/hot/what-if?percent=99"),
        }
        return {job: seconds(work) for job, work in jobs.items()}


def _in_python(files: _Files) -> dict[str, float]:
    cold_model, hot_model = waferscreen.load(files.cold_model), waferscreen.load(files.hot_model)
    cold, reprobe, hot = map(waferscreen.read, (files.cold, files.reprobe, files.hot))
    jobs = {
        "cold": partial(cold_model.screen, cold),
        "with a reprobe": partial(cold_model.screen, pd.concat([cold, reprobe], ignore_index=True)),
        "hot after cold": partial(hot_model.screen, hot, after={"cold": cold}, after_models=[cold_model]),
        "evaluate": partial(waferscreen.evaluate, cold, cold_model, plant=True),
    }
    with warnings.catch_warnings(action="ignore"):
        return {job: seconds(work, 2) for job, work in jobs.items()}


def flow(bench: Bench) -> list[dict]:
    interfaces = {"command": _by_command, "HTTP": _by_http, "Python": _in_python}
    return [
        row(f"{size} by {name}: {job}", time)
        for size in SIZES
        for name, timed in interfaces.items()
        for job, time in timed(_Files.of(bench, size)).items()
    ]
