import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.servers.service import clean_environment
from waferscreen.errors import ConflictError
from waferscreen.store.database import Database
from waferscreen.store.migrate import migrate
from waferscreen.store.tables import metadata

# Each waits on its input, so that all reach the database together.
_REPLICA = """
import sys
from waferscreen.runtime.settings import Settings
from waferscreen.store.database import Database
from waferscreen.store.migrate import migrate
print(flush=True), sys.stdin.read()
migrate(Database(Settings().database_url, Settings().data_dir))
"""


def test_replicas_that_start_together_build_the_declared_schema(database_url, tmp_path):
    env, pipes = (
        clean_environment(data_dir=tmp_path, database_url=database_url),
        {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE},
    )
    replicas = [subprocess.Popen([sys.executable, "-c", _REPLICA], env=env, **pipes) for _ in range(3)]
    for replica in replicas:
        with replica.stdout:
            replica.stdout.readline()
    for replica in replicas:
        replica.stdin.close()

    assert [replica.wait() for replica in replicas] == [0] * 3
    database = Database(database_url, tmp_path)
    with database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    database.engine.dispose()


def test_a_schema_from_a_later_version_is_refused(tmp_path):
    database = Database(None, tmp_path)
    migrate(database)
    with database.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(ConflictError, match="later version"):
        migrate(database)


def test_the_views_agree_with_the_api_and_history_cannot_be_rewritten(floor, wafers):
    [wafer] = floor.submit(wafers[0])["wafers"]
    floor.dispose(f"/v1/wafers/{wafer['id']}/dies/0", "scrap")
    floor.post(f"/v1/wafers/{wafer['id']}/dies/0/failures", 201, json={})

    with floor.service.database.reading() as connection:
        for query, expected in {
            "screened FROM current_wafers": wafer["screened"],
            "count(*) FROM current_dies WHERE decision = 'screen'": wafer["screened"],
            "count(*) FROM screened_tests WHERE rank = 1": wafer["screened"],
            "action FROM disposition_log": "scrap",
            "source FROM failure_log": "customer return",
        }.items():
            assert connection.exec_driver_sql(f"SELECT {query}").scalar_one() == expected
    with pytest.raises(sa.exc.DBAPIError, match="append-only"), floor.service.database.writing() as connection:
        connection.exec_driver_sql("UPDATE revisions SET screened = 0")
