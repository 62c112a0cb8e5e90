"""SIGKILL the service, or Postgres, while lots are being posted. No lot may be lost, partial or doubled."""

import random
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import httpx
import sqlalchemy as sa

from benchmarks.drills.stage import PARQUET, perform, renamed, table_of, verdicts
from tests.servers.postgres import Postgres
from tests.servers.processes import wait_until
from tests.servers.service import RunningService
from tests.service.floor import LOTS, as_file
from waferscreen.store import tables
from waferscreen.store.database import Database
from waferscreen.store.files import DiskFiles, verified

CLIENTS = 4
MAX_LOTS_A_ROUND = 50


class Senders:
    """Each sends lots until one goes unanswered, which is then the first to be sent in the next round."""

    def __init__(self, client, wafers):
        self.client, self.wafers = client, wafers
        self.acknowledged, self.unanswered, self.statuses = set(), deque(), Counter()
        self.answered, self._numbers = threading.Event(), count()
        self.expected = verdicts(table_of(self.post("FIRST")))
        self.acknowledged.add("FIRST")

    def post(self, lot_key):
        return self.client.post(LOTS, content=as_file(renamed(self.wafers, lot_key)), headers=PARQUET)

    def take_lots(self):
        waiting, self.unanswered = self.unanswered, deque()
        return [waiting.popleft() if waiting else self._new_lot() for _ in range(CLIENTS)]

    def send_from(self, lot_key):
        for _ in range(MAX_LOTS_A_ROUND):
            if not self.send(lot_key):
                return self.unanswered.append(lot_key)
            lot_key = self._new_lot()
        return None

    def send(self, lot_key):
        try:
            response = self.post(lot_key)
        except httpx.TransportError as error:
            self.statuses["refused" if isinstance(error, httpx.ConnectError) else "cut off"] += 1
            return False
        self.statuses[str(response.status_code)] += 1
        if response.status_code == 503:
            return False
        assert verdicts(table_of(response)) == self.expected, f"{lot_key} was answered with other decisions"
        self.acknowledged.add(lot_key)
        self.answered.set()
        return True

    def _new_lot(self):
        return f"L{next(self._numbers)}"


def check_store(database, senders):
    """Read behind the service's back, before any retry could mend things. Returns the lots that are stored."""
    wafers, expected_dies = tables.wafers, len(senders.expected)

    def per_lot(table):
        query = sa.select(wafers.c.lot_key, sa.func.count()).join(table, table.c.wafer_id == wafers.c.id)
        return dict(connection.execute(query.group_by(wafers.c.lot_key)).all())

    with database.reading() as connection:
        stored = set(connection.scalars(sa.select(tables.lots.c.lot_key)))
        assert senders.acknowledged <= stored, f"lost: {senders.acknowledged - stored}"
        assert per_lot(tables.dies) == dict.fromkeys(stored, expected_dies), "a lot is partial"
        for table in (tables.revisions, tables.pieces):
            assert per_lot(table) == dict.fromkeys(stored, len(senders.wafers)), f"{table} are missing or doubled"
        assert connection.scalar(sa.select(sa.func.count()).select_from(tables.submissions)) == len(stored)
    return stored


def check_files(database, files):
    with database.reading() as connection:
        for sha256 in connection.scalars(sa.select(tables.submission_files.c.sha256)):
            verified(files.path(sha256), sha256)


def kill_during_posts(victim, senders, rng):
    """The wait after the first answer is long enough for the kill to fall in any stage of a later request."""
    senders.answered.clear()
    with ThreadPoolExecutor(CLIENTS) as pool:
        rounds = [pool.submit(senders.send_from, lot_key) for lot_key in senders.take_lots()]
        wait_until(lambda: senders.answered.is_set() or all(one.done() for one in rounds), "an answer")
        time.sleep(rng.uniform(0, 0.4))
        victim.kill()
    for one in rounds:
        one.result()
    assert senders.answered.is_set(), "the service did not recover"


def drill(stage, sqlite: bool = False, service_kills: int = 100, postgres_kills: int = 10, seed: int = 0):
    rng, data_dir, committed_unanswered = random.Random(seed), stage.folder / "data", set()
    with ExitStack() as stack:
        postgres = None if sqlite else stack.enter_context(Postgres())
        url = postgres and postgres.new_database()
        service = stack.enter_context(RunningService(data_dir, url, [stage.model]))
        database = Database(url, data_dir)
        senders = Senders(service.client, stage.fab.lot("L", wafers=3, seed=seed, defect_rate=0.02).wafers)
        victims = [service] * service_kills + [postgres] * (0 if sqlite else postgres_kills)
        rng.shuffle(victims)
        for number, victim in enumerate(victims, 1):
            kill_during_posts(victim, senders, rng)
            victim.start()
            committed_unanswered |= check_store(database, senders) - senders.acknowledged
            # Or this connection would keep SQLite's log open, and spare the service its recovery.
            database.engine.dispose()
            print(f"kill {number} of {len(victims)}: {len(senders.acknowledged)} lots acknowledged", flush=True)
        assert all(map(senders.send, senders.unanswered)), "a retry failed"
        assert check_store(database, senders) == senders.acknowledged
        check_files(database, DiskFiles(data_dir / "files"))
        for lot_key in senders.acknowledged:
            repeat = senders.post(lot_key)
            assert (repeat.status_code, verdicts(table_of(repeat))) == (200, senders.expected), f"{lot_key} changed"
        database.engine.dispose()
    return {
        "service_kills": victims.count(service),
        "postgres_kills": victims.count(postgres),
        "lots": len(senders.acknowledged),
        "committed_but_unanswered": len(committed_unanswered),
        "posts": dict(senders.statuses),
    }


if __name__ == "__main__":
    perform(drill)
