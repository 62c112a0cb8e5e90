"""More clients than the service has room for post whole lots without a pause. Its memory must stay flat."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import psutil

from benchmarks.drills.stage import PARQUET, perform, renamed, serving
from tests.service.floor import LOTS, Floor, as_file

MAX_LOTS_A_CLIENT = 20_000
SAMPLES = 300


def keep_sending(client, content, numbers, deadline):
    """The file names no lot, so the same bytes make a new one each time and the clients need little of the machine."""
    statuses = Counter()
    while time.monotonic() < deadline and statuses.total() < MAX_LOTS_A_CLIENT:
        response = client.post(LOTS, params={"lot_key": f"L{next(numbers)}"}, content=content, headers=PARQUET)
        assert response.status_code in (201, 429), response.text
        statuses[response.status_code] += 1
    return statuses


def resident_mb(process, after_seconds):
    time.sleep(after_seconds)
    return process.memory_info().rss / 2**20


def drill(
    stage, minutes: float = 15, clients: int = 8, wafers: int = 25, sqlite: bool = False, max_growth: float = 0.1
):
    lot = stage.fab.lot("L", wafers=wafers, seed=0, defect_rate=0.01).wafers
    content, numbers = as_file(renamed(lot, "")), count()
    with serving(stage, sqlite) as service, ThreadPoolExecutor(clients) as pool:
        process, began = psutil.Process(service.process.pid), time.monotonic()
        senders = [
            pool.submit(keep_sending, service.client, content, numbers, began + 60 * minutes) for _ in range(clients)
        ]
        resident = [resident_mb(process, 60 * minutes / SAMPLES) for _ in range(SAMPLES)]
        statuses = sum((sender.result() for sender in senders), Counter())
        hours = (time.monotonic() - began) / 3600
        assert len(Floor(service.client).all_pages("/v1/lots")) == statuses[201]
    fifths = [round(float(np.median(part))) for part in np.array_split(resident, 5)]
    # The first fifth is for the pools and caches to fill.
    assert fifths[-1] <= (1 + max_growth) * fifths[1], f"memory grew: {fifths} MB"
    return {
        "lot": f"{wafers} wafers, {sum(map(len, lot))} dies, {len(lot[0].tests)} tests",
        "lots": statuses[201],
        "refused_as_busy": statuses[429],
        "lots_an_hour": round(statuses[201] / hours),
        "median_resident_mb_by_fifth": fifths,
        "peak_resident_mb": round(max(resident)),
    }


if __name__ == "__main__":
    perform(drill, tests=200, dies=600)
