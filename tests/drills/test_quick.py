"""Each drill asserts its own promises. These runs are short; docs/operations.md has the full ones."""

import shutil
import sys

import pytest

from benchmarks.drills import audit, bodies, kills, replay, replicas, schema, soak
from benchmarks.drills.stage import Stage
from tests.conftest import require
from tests.servers.postgres import postgres_programs


@pytest.fixture
def stage(tmp_path, fab, bundle):
    return Stage(tmp_path, fab, bundle)


def test_no_lot_is_lost_when_the_service_or_postgres_is_killed(stage):
    require(postgres_programs(), "PostgreSQL")
    posts = kills.drill(stage, service_kills=1, postgres_kills=1)["posts"]
    assert posts["cut off"] and posts["503"]


def test_no_lot_is_lost_when_the_service_is_killed_on_sqlite(stage):
    assert kills.drill(stage, sqlite=True, service_kills=1)["posts"]["cut off"]


def test_replicas_agree_with_score_through_a_swap_and_a_kill(stage):
    require(postgres_programs() and shutil.which("nginx") and shutil.which("weed"), "PostgreSQL, nginx and SeaweedFS")
    assert len(replicas.drill(stage, lots=8)["wafers_by_model"]) == 2


def test_schemathesis_finds_no_server_error(stage):
    assert schema.drill(stage, sqlite=True, examples=2, phases="fuzzing")["operations"] > 40


def test_bodies_past_the_limits_are_refused_under_a_memory_cap(stage):
    require(sys.platform == "linux", "Linux")
    assert bodies.drill(stage, slow_ones=False)["peak_resident_mb"] < 1024


def test_a_saturated_service_stores_every_lot_that_it_acknowledges(stage):
    assert soak.drill(stage, minutes=0.05, wafers=2, sqlite=True, max_growth=0.5)["lots"] >= 8


def test_replay_on_dask_equals_the_one_in_process_though_a_worker_is_killed(stage):
    assert replay.drill(stage, lots=6, sqlite=True)["wafers"] == 30


def test_audit_reproduces_each_past_state_after_a_restore(stage):
    released, reprobed, scrapped = audit.drill(stage, sqlite=True)["reproduced"]
    assert released == "revision 1, screen, ships"
    assert reprobed.endswith("does not ship") and scrapped.startswith("revision 3")
