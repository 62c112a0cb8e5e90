import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient

from tests.conftest import require
from tests.servers.s3 import S3
from tests.service.floor import Floor, die_path, first
from waferscreen.errors import ConflictError, UnavailableError
from waferscreen.operations.backup import back_up, restore
from waferscreen.replays.replay import Candidate, replay
from waferscreen.runtime.service import open_service
from waferscreen.runtime.settings import Settings
from waferscreen.server.app import create_app
from waferscreen.store import tables
from waferscreen.store.lots import LotChoice
from waferscreen_model.errors import InputError


@pytest.fixture
def empty(make_service, tmp_path):
    with open_service(Settings(data_dir=tmp_path / "new")) as service:
        yield service


def history(service):
    """Every row, but for the two tables that a restore adds to."""
    kept = set(tables.metadata.sorted_tables) - {tables.audit_log, tables.installation}
    with service.database.reading() as connection:
        return {table.name: connection.execute(table.select().order_by(*table.primary_key)).all() for table in kept}


def unchanged_wafers(service, admin):
    result = replay(service, admin, LotChoice("demo"), Candidate())
    assert len(result.changes) == 0
    return result.replayed["wafers"]


def test_a_restore_to_postgres_has_every_row_and_goes_on_working(floor, admin, postgres, wafers, tmp_path):
    floor.set_recipe(limits={"screen_factor": 1000})
    key, die = floor.key("line", "admin"), first(floor.submit(wafers[0]), "screen")
    floor.dispose(die_path(die), "release")
    floor.post(f"{die_path(die)}/failures", 201, json={})
    floor.post(f"{die_path(die)}/failures/1/withdraw", json={"comment": "too soon"})
    floor.post(f"{die_path(die)}/failures", 201, json={})
    floor.post(f"{die_path(die)}/failures", 201, json={"comment": "and cracked"})
    floor.withdraw(floor.submit(wafers[2]))
    floor.call("GET", f"/v1/wafers/{die['wafer_id']}/maps/sinf", 200)
    rows = history(floor.service)
    back_up(floor.service, admin, tmp_path / "backup")
    floor.submit(wafers[1])
    ahead = floor.get("/v1/changes")["next_after"]

    with open_service(Settings(data_dir=tmp_path / "new", database_url=postgres.new_database())) as service:
        restore(service, admin, tmp_path / "backup")
        assert history(service) == rows and all(rows.values())
        restored = Floor(TestClient(create_app(service), headers=key))
        restored.submit(wafers[0], expect=200)
        restored.submit(wafers[2])
        restored.dispose(die_path(die), "scrap")
        assert len(restored.get("/v1/changes", after=ahead)["items"]) == unchanged_wafers(service, admin) == 2


def test_a_backup_during_submissions_has_only_whole_lots(floor, admin, empty, wafers, tmp_path):
    floor.submit(*wafers)
    with ThreadPoolExecutor(2) as pool:
        sent = pool.map(lambda key: floor.submit(*(replace(one, lot_key=key) for one in wafers)), "ABCDEFGH")
        next(sent)
        saved = back_up(floor.service, admin, tmp_path / "backup")
    assert not restore(empty, admin, tmp_path / "backup").damaged
    assert unchanged_wafers(empty, admin) == saved.wafers and saved.wafers % len(wafers) == 0


def test_a_bucket_is_backed_up_and_restored(make_floor, admin, wafers, tmp_path, monkeypatch):
    require(shutil.which("weed"), "SeaweedFS")
    with S3() as s3:
        for name, value in s3.env.items():
            monkeypatch.setenv(name, value)
        with make_floor() as floor:
            floor.submit(*wafers)
            back_up(floor.service, admin, tmp_path / "backup")
        with open_service(Settings(data_dir=tmp_path / "new", s3_prefix="restored/")) as service:
            assert restore(service, admin, tmp_path / "backup").files == 2
            assert unchanged_wafers(service, admin) == 3


def test_later_backups_copy_only_new_files_and_keep_earlier_snapshots(embedded, admin, empty, wafers, tmp_path):
    embedded.submit(wafers[0])
    earlier = back_up(embedded.service, admin, tmp_path / "backup")
    embedded.submit(wafers[1])
    later = back_up(embedded.service, admin, tmp_path / "backup")
    assert (earlier.files, later.files, later.wafers) == (2, 1, 2)
    later.snapshot.write_bytes(later.snapshot.read_bytes()[:20_000])
    with pytest.raises(InputError, match="damaged"):
        restore(empty, admin, tmp_path / "backup")
    assert restore(empty, admin, earlier.snapshot).wafers == 1


def test_a_damaged_file_fails_a_backup_and_is_repaired_from_an_earlier_one(embedded, command, admin, wafers, tmp_path):
    sha256 = embedded.submit(wafers[0])["files"][0]["sha256"]
    command("backup", tmp_path / "good")
    embedded.service.files.path(sha256).write_bytes(b"rot")
    with pytest.raises(UnavailableError, match=sha256):
        command("backup", tmp_path / "bad")
    assert "copied 1 files" in command("restore", tmp_path / "good", "--files-only")
    assert unchanged_wafers(embedded.service, admin) == 1


def test_nothing_is_restored_over_live_data_and_no_empty_database_is_backed_up(command, admin, empty, tmp_path):
    command("backup", tmp_path / "backup")
    with pytest.raises(ConflictError, match="already has products"):
        command("restore", tmp_path / "backup")
    with pytest.raises(ConflictError, match="empty"):
        back_up(empty, admin, tmp_path / "backup")
