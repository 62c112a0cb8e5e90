"""The lots and models that the timings share, and the clocks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd
import psutil

from waferscreen.outputs.tables import write_die_table
from waferscreen_model.simulate import Fab
from waferscreen_model.wafer import Wafer

IDS = ["lot_key", "wf_key", "die_x", "die_y", "site"]


@dataclass(frozen=True)
class Size:
    wafers: int
    dies: int
    tests: int

    def __str__(self) -> str:
        return f"{self.wafers * self.dies:,} x {self.tests:,}"

    @property
    def matrix_mib(self) -> float:
        return self.wafers * self.dies * self.tests * 4 / 2**20


SMALL, MEDIUM, LARGE = Size(1, 600, 200), Size(10, 600, 1158), Size(25, 2760, 3034)
NARROW = Size(12, 20_500, 20)


@dataclass(frozen=True)
class Bench:
    work: Path

    def lot(self, size: Size, key: str = "NEW") -> list[Wafer]:
        return _fab(size.tests, size.dies).lot(key, wafers=size.wafers, seed=1, defect_rate=0.002).wafers

    def training_lot(self, size: Size) -> Size:
        """At least 6,000 dies."""
        return Size(max(size.wafers, -(-6000 // size.dies)), size.dies, size.tests)

    def parquet(self, size: Size, key: str = "NEW") -> Path:
        """In one row group, as pandas writes it."""
        path = self.work / f"{key}-{size.wafers}-{size.dies}-{size.tests}.parquet"
        if not path.exists():
            write_die_table(self.lot(size, key), path)
            pd.read_parquet(path).to_parquet(path, index=False)
        return path

    def model(self, size: Size) -> Path:
        folder = self.model_folder(size)
        if not (folder / "manifest.json").exists():
            self.train(size)
        return folder

    def model_folder(self, size: Size) -> Path:
        return self.work / "models" / f"speed-{size.tests}"

    def train(self, size: Size, *options: str) -> "Run":
        source = self.parquet(self.training_lot(size), "TRAIN")
        return command("train", source, "--product", "demo", "--out", self.model_folder(size), *options)


@cache
def _fab(tests: int, dies: int) -> Fab:
    return Fab(tests=tests, dies=dies, seed=200)


def frame(wafers: Sequence[Wafer]) -> pd.DataFrame:
    """The tester-passed dies, as a peer gets them."""
    passed = [wafer.take(wafer.passed) for wafer in wafers]
    ids = pd.concat((pd.DataFrame({name: getattr(wafer, name) for name in IDS}) for wafer in passed), ignore_index=True)
    values = pd.concat((pd.DataFrame(wafer.values, columns=wafer.tests) for wafer in passed), ignore_index=True)
    return pd.concat((ids, values), axis=1)


def pandas_z_scores(table: pd.DataFrame, tests: Sequence[str]) -> pd.DataFrame:
    groups = table.groupby(["lot_key", "wf_key"])[list(tests)]
    return ((table[list(tests)] - groups.transform("mean")) / groups.transform("std").clip(lower=1e-30)).fillna(0)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The shortest of several runs."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mib: float


def command(*arguments: object, **environment: str) -> Run:
    began, peak = time.perf_counter(), 0.0
    line = [sys.executable, "-m", "waferscreen", *map(str, arguments)]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=os.environ | environment)
    while process.poll() is None:
        peak = max(peak, peak_mib(process.pid))
        time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"{' '.join(line)} failed")
    return Run(time.perf_counter() - began, peak)


def peak_mib(pid: int) -> float:
    """The most memory that the process has had resident, as Linux recorded it."""
    lines = Path(psutil.PROCFS_PATH, str(pid), "status").read_text().splitlines()
    return max((int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM")), default=0)


def row(what: str, ours: float, peer: str = "", theirs: float | None = None, **more: float) -> dict:
    compared = {"peer": peer, "peer s": theirs, "ratio": theirs / ours} if theirs else {}
    return {"what": what, "s": ours, **compared, **more}
