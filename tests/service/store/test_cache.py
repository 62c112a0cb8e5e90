from dataclasses import replace

import numpy as np

from tests.servers.processes import wait_until
from tests.service.floor import LOTS, as_file, die_path, first, packaged
from tests.service.readers.stdf_files import varied
from tests.service.readers.table_files import assert_same
from waferscreen.attempts.log import AttemptLog
from waferscreen.ingest import receive
from waferscreen.readers.containers import Upload
from waferscreen.readers.options import ReadOptions
from waferscreen.readers.reading import decode
from waferscreen.store.cache import Cache


def logs_in(folder):
    (folder / "lot").write_bytes(varied())
    return [AttemptLog.of(rows) for rows in next(decode([Upload(folder / "lot", "lot")], ReadOptions()))]


def test_cached_attempts_lose_nothing(tmp_path):
    cache, logs = Cache(tmp_path / "cache", 10**6), logs_in(tmp_path)
    cache.put({"key": logs})
    for loaded, log in zip(cache.get("key"), logs, strict=True):
        assert_same(loaded.rows, log.rows)
        assert (loaded.sources, repr(loaded.rows.specs)) == (log.sources, repr(log.rows.specs))


def test_an_entry_with_a_flipped_bit_a_missing_end_or_another_name_is_not_there(tmp_path):
    cache, logs = Cache(tmp_path / "cache", 10**6), logs_in(tmp_path)
    cache.put({"other": logs})
    [other] = (tmp_path / "cache").iterdir()
    cache.put({"key": logs})
    [path] = set((tmp_path / "cache").iterdir()) - {other}
    sound = path.read_bytes()
    flipped = [sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in range(0, len(sound), 29)]
    for damaged in (*flipped, sound[:-1], sound[:10], b"", other.read_bytes()):
        path.write_bytes(damaged)
        assert cache.get("key") is None


def test_a_large_submission_is_cached_on_arrival_just_as_its_files_decode(embedded, wafers, monkeypatch):
    monkeypatch.setattr(receive, "_SLOW_TO_DECODE_BYTES", 0)
    halves = [wafers[0].take(np.arange(start, len(wafers[0]), 2)) for start in (0, 1)]
    unnamed = [packaged(replace(wafer, lot_key="")) for wafer in wafers[:2]]
    files = [("file", as_file(some)) for some in ([halves[0], wafers[1]], unnamed[:1], halves[1:], unnamed[1:])]
    reply, folder = embedded.post(LOTS, 201, files=files), embedded.service.settings.data_dir / "cache"
    wait_until(lambda: not embedded.service.admission.in_work, "the lot's memory")
    on_arrival = {path.name: path.read_bytes() for path in folder.iterdir()}

    for path in folder.iterdir():
        path.unlink()
    embedded.get(die_path(first(reply, "screen")) + "/explanation")

    assert len(on_arrival) == 3
    assert on_arrival == {path.name: path.read_bytes() for path in folder.iterdir()}
