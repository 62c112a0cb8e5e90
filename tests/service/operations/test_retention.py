from dataclasses import replace
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from tests.service.floor import LOTS, as_file, die_path, first, without_results
from waferscreen.operations.retention import Retention, prune
from waferscreen.products.models import activate, upload_model
from waferscreen.replays.replay import Candidate, replay
from waferscreen.store.lots import LotChoice


def test_only_old_lots_that_nobody_needs_are_deleted(floor, admin, wafers, second_bundle):
    def lot(lot_key):
        return replace(wafers[0], lot_key=lot_key)

    floor.set_recipe(limits={"screen_factor": 1000})
    old, shipping = floor.submit(lot("old")), floor.submit(lot("shipping"))
    floor.dispose(die_path(first(old, "screen")), "release")
    floor.call("GET", f"/v1/wafers/{old['wafers'][0]['id']}/maps/sinf", 200)
    floor.withdraw(floor.submit(replace(wafers[1], lot_key="old")))
    floor.submit(lot("in one file with held"), without_results(lot("held")))
    floor.post(f"{die_path(first(floor.submit(lot('returned')), 'pass'))}/failures", 201, json={})
    before = datetime.now(UTC)
    floor.call("GET", f"/v1/wafers/{shipping['wafers'][0]['id']}/maps/sinf", 200)
    floor.submit(lot("new"))
    activate(floor.service, admin, "demo", upload_model(floor.service, admin, second_bundle).version)

    assert {gone.lot_key for gone in prune(floor.service, admin, Retention(before))} == {"old", "in one file with held"}
    assert {die["lot_key"] for die in floor.all_pages("/v1/dies")} == {"shipping", "held", "returned", "new"}
    assert not floor.service.files.path(old["files"][0]["sha256"]).exists()
    assert floor.service.files.path(floor.get("/v1/products/demo/models")["items"][-1]["sha256"]).exists()
    kept = replay(floor.service, admin, LotChoice("demo"), Candidate(old["model_version"]))
    assert kept.replayed["wafers"] == 4 and len(kept.changes) == 0
    assert floor.submit(lot("old"))["wafers"][0]["revision"] == 1


def test_a_file_that_another_submission_shares_is_kept(embedded, admin, wafers):
    content = as_file([replace(wafers[0], lot_key="")])
    embedded.set_recipe(limits={"screen_factor": 1000})
    sha256 = embedded.post(f"{LOTS}?lot_key=old", 201, content=content)["files"][0]["sha256"]
    before = datetime.now(UTC)
    embedded.post(f"{LOTS}?lot_key=new", 201, content=content)
    assert len(prune(embedded.service, admin, Retention(before))) == 1
    assert embedded.service.files.path(sha256).exists()


def test_a_prune_that_fails_to_commit_deletes_no_file(embedded, admin, wafers):
    embedded.set_recipe(limits={"screen_factor": 1000})
    reply = embedded.submit(wafers[0])
    with embedded.service.database.writing() as connection:  # Checked only at the commit.
        connection.exec_driver_sql("CREATE TABLE notes (lot INTEGER REFERENCES lots DEFERRABLE INITIALLY DEFERRED)")
        connection.exec_driver_sql("INSERT INTO notes SELECT id FROM lots")

    with pytest.raises(sa.exc.IntegrityError):
        prune(embedded.service, admin, Retention(datetime.now(UTC)))

    assert embedded.service.files.has(reply["files"][0]["sha256"])


def test_the_command_only_lists_unless_told_to_delete(embedded, command, wafers):
    embedded.set_recipe(limits={"screen_factor": 1000})
    embedded.submit(wafers[0])
    assert "L7" in command("prune", "--before", "2999-01-01") and embedded.all_pages("/v1/lots")
    assert "Deleted 1" in command("prune", "--before", "2999-01-01", "--delete") and not embedded.all_pages("/v1/lots")
