import os
from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from tests.conftest import require
from tests.servers.postgres import Postgres, postgres_programs
from tests.service.floor import Floor
from waferscreen.access.callers import Caller
from waferscreen.cli.main import build_app
from waferscreen.products.models import activate, upload_model
from waferscreen.runtime.service import open_service
from waferscreen.runtime.settings import Settings
from waferscreen.server.app import create_app

ADMIN_KEY = "a key for the tests"


@pytest.fixture(scope="session")
def postgres():
    require(postgres_programs(), "PostgreSQL")
    with Postgres(durable=False) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """None is the embedded SQLite."""
    if request.param == "sqlite":
        return None
    postgres = request.getfixturevalue("postgres")
    url = postgres.new_database()
    request.addfinalizer(lambda: postgres.drop_database(url))
    return url


@pytest.fixture
def admin():
    return Caller("tests", "admin")


@pytest.fixture
def make_service(tmp_path, bundle, admin, monkeypatch):
    """Opens a service in this process, with `bundle` active for the product `demo`."""
    for name in [name for name in os.environ if name.removeprefix("WAFERSCREEN_").lower() in Settings.model_fields]:
        monkeypatch.delenv(name)

    @contextmanager
    def make(**settings):
        with open_service(Settings(**{"data_dir": tmp_path / "data", "admin_key": ADMIN_KEY} | settings)) as service:
            activate(service, admin, "demo", upload_model(service, admin, bundle).version)
            yield service

    return make


@pytest.fixture
def make_floor(make_service):
    @contextmanager
    def make(**settings):
        with make_service(**settings) as service, _client(service) as client:
            yield Floor(client, service)

    return make


@pytest.fixture
def service(make_service, database_url):
    with make_service(database_url=database_url) as opened:
        yield opened


@pytest.fixture
def client(service):
    with _client(service) as opened:
        yield opened


@pytest.fixture
def floor(client, service):
    """On each database in turn."""
    return Floor(client, service)


@pytest.fixture
def embedded(make_floor):
    """On SQLite only, for what does not depend on the database."""
    with make_floor() as opened:
        yield opened


@pytest.fixture
def command(embedded):
    """Runs `waferscreen ...` on the embedded service's data; an error of ours is raised as it is."""

    def run(*arguments, exit_code=0):
        env = {"WAFERSCREEN_DATA_DIR": str(embedded.service.settings.data_dir)}
        done = CliRunner().invoke(build_app(), list(map(str, arguments)), env=env, catch_exceptions=False)
        assert done.exit_code == exit_code, done.output
        return done.output

    return run


@pytest.fixture(scope="session")
def wafers(fab):
    return fab.lot("L7", wafers=3, seed=70, defect_rate=0.02).wafers


@pytest.fixture(scope="session")
def second_bundle(bundle, fab, tmp_path_factory):
    from waferscreen_model.training.recalibration import recalibrate

    folder = tmp_path_factory.mktemp("second") / "model"
    recalibrate(bundle, fab.lot("R1", wafers=4, seed=71).wafers, folder)
    return folder


def _client(service):
    return TestClient(create_app(service), headers={"Authorization": f"Bearer {ADMIN_KEY}"})
