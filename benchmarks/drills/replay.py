"""A replay on two Dask workers, one of which is killed in the middle of a task, must equal the one in process."""

import logging
import os
import signal
from contextlib import ExitStack

import pyarrow.parquet as pq
from distributed import Client, LocalCluster, SchedulerPlugin

from benchmarks.drills.stage import perform, serving, swap_model, waferscreen
from tests.servers.s3 import S3
from tests.service.floor import Floor


class Killer(SchedulerPlugin):
    """Kills a busy worker once enough tasks are done."""

    def __init__(self, scheduler, pids, after_tasks):
        self.scheduler, self.pids, self.after_tasks = scheduler, pids, after_tasks
        self.done, self.tasks_lost = 0, 0

    def transition(self, key, start, finish, *args, **kwargs):
        self.done += finish == "memory"
        if self.done >= self.after_tasks and not self.tasks_lost:
            worker = max(self.scheduler.workers.values(), key=lambda worker: len(worker.processing))
            if worker.processing:
                self.tasks_lost = len(worker.processing)
                os.kill(self.pids[worker.address], signal.SIGKILL)


def replayed(stage, service, name, *options):
    out = stage.folder / f"{name}.parquet"
    report = waferscreen(service.env, "replay", "demo", "--out", out, *options)
    return report.replace(str(out), ""), pq.read_table(out)


def two_workers(folder, env):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    quiet = {"scheduler_kwargs": {"dashboard": False}, "silence_logs": logging.CRITICAL}
    return LocalCluster(n_workers=2, threads_per_worker=1, local_directory=str(folder), env=env, **loopback, **quiet)


def drill(stage, lots: int = 40, sqlite: bool = False):
    """Without --sqlite, on Postgres and S3."""
    (recipe := stage.folder / "recipe.toml").write_text('binding = ["dynamic_pat"]\n')
    with ExitStack() as stack:
        env = {} if sqlite else stack.enter_context(S3()).env
        service = stack.enter_context(serving(stage, sqlite, env))
        cluster = stack.enter_context(two_workers(stage.folder, env))
        client = stack.enter_context(Client(cluster))
        floor = Floor(service.client)
        for lot in range(lots):
            floor.submit(*stage.fab.lot(f"L{lot}", wafers=5, seed=lot, defect_rate=0.02).wafers)
        swap_model(floor, stage.second_model)
        live = floor.all_pages("/v1/wafers"), floor.all_pages("/v1/audit")
        report, changes = replayed(stage, service, "in-process", "--recipe", recipe)
        killer = Killer(cluster.scheduler, client.run(os.getpid), lots // 3)
        cluster.scheduler.add_plugin(killer)
        on_dask = replayed(stage, service, "dask", "--recipe", recipe, "--scheduler", cluster.scheduler_address)
        assert killer.tasks_lost and len(changes), "the drill proved nothing"
        assert on_dask == (report, changes), f"{report}\n{on_dask[0]}"
        assert (floor.all_pages("/v1/wafers"), floor.all_pages("/v1/audit")) == live
    print(report)
    return {"wafers": len(live[0]), "changed_dies_in_both": len(changes), "tasks_lost_with_worker": killer.tasks_lost}


if __name__ == "__main__":
    perform(drill)
