"""The dashboards' queries and the alerts, on a real Prometheus and Postgres behind a real service."""

import json
import math
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import psycopg
import pytest
import yaml

from tests.conftest import require
from tests.servers.postgres import Postgres, postgres_programs
from tests.servers.prometheus import Prometheus
from tests.servers.service import RunningService
from waferscreen.outputs.tables import write_die_table

ROOT = Path(__file__).parents[2]
DASHBOARDS = [json.loads(path.read_text()) for path in sorted(ROOT.glob("docker/grafana/dashboards/*.json"))]
PANELS = [panel for dashboard in DASHBOARDS for panel in dashboard["panels"]]
GRAFANA_MACROS = {
    "$__rate_interval": "5m",
    "$__range": "1h",
    "$__timeFilter(scored_at)": "scored_at BETWEEN now() - interval '1 day' AND now()",
    "${product:sqlstring}": "'demo'",
    "$product": "demo",
}


def expand(query):
    for macro, text in GRAFANA_MACROS.items():
        query = query.replace(macro, text)
    return query


@pytest.fixture(scope="module")
def database_url():
    require(postgres_programs(), "PostgreSQL")
    with Postgres(durable=False) as postgres:
        yield postgres.new_database()


@pytest.fixture(scope="module")
def prometheus(database_url, bundle, fab, tmp_path_factory):
    """After a day on the floor: shifted lots, a wafer with unscored dies, a bad request and a late scrap."""
    require(shutil.which("prometheus"), "Prometheus")
    folder = tmp_path_factory.mktemp("monitoring")
    lots = [fab.lot(f"M{number}", 2, shift_share=0.2, shift_sigmas=2) for number in range(3)]
    lots[2].wafers[1].values[::2] = np.nan
    with (
        RunningService(folder / "data", database_url, [bundle]) as service,
        Prometheus(folder / "prometheus", service.port) as prometheus,
    ):
        for lot in [fab.lot("M", 2), *lots]:
            write_die_table(lot.wafers, folder / "lot.parquet")
            reply = service.client.post("/v1/products/demo/lots", content=(folder / "lot.parquet").read_bytes())
            if lot.wafers[0].lot_key == "M":
                wafer = f"/v1/wafers/{reply.json()['wafers'][0]['id']}"
                row = [die["decision"] for die in reply.json()["dies"]].index("pass")
            assert reply.status_code == 201
            assert service.client.get("/v1/dies?limit=none").is_client_error
            prometheus.catch_up()
        service.client.get(f"{wafer}/maps/sinf").raise_for_status()
        scrap = {"action": "scrap", "comment": "Chipped corner"}
        service.client.post(f"{wafer}/dies/{row}/dispositions", json=scrap).raise_for_status()
        prometheus.catch_up()
        yield prometheus


@pytest.fixture(scope="module")
def as_grafana(database_url, prometheus):
    command = [postgres_programs() / "psql", database_url, "--file", ROOT / "docker/postgres/read-only-role.sql"]
    for _ in range(2):
        subprocess.run(command, env=os.environ | {"GRAFANA_DATABASE_PASSWORD": "it's $ecret"}, check=True)
    with psycopg.connect(database_url, user="grafana", autocommit=True) as connection:
        yield connection


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_every_panel_has_data(panel, prometheus, as_grafana):
    for target in panel["targets"]:
        if panel["datasource"]["uid"] == "prometheus":
            assert any(math.isfinite(float(series["value"][1])) for series in prometheus.query(expand(target["expr"])))
        else:
            assert any(None not in row for row in as_grafana.execute(expand(target["rawSql"])))


def test_the_product_list_and_the_data_sources_exist(as_grafana):
    (variable,) = (variable for dashboard in DASHBOARDS for variable in dashboard["templating"]["list"])
    assert as_grafana.execute(variable["query"]).fetchall() == [("demo",)]
    sources = yaml.safe_load((ROOT / "docker/grafana/provisioning/datasources/waferscreen.yml").read_text())
    provided = [{"type": source["type"], "uid": source["uid"]} for source in sources["datasources"]]
    assert all(panel["datasource"] in provided for panel in PANELS)


@pytest.mark.parametrize("statement", ["SELECT * FROM audit_log", "DELETE FROM dies", "CREATE TABLE mine ()"])
def test_grafana_can_read_its_views_and_do_nothing_else(as_grafana, statement):
    as_grafana.execute("SET default_transaction_read_only = off")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        as_grafana.execute(statement)


def test_the_services_own_metrics_raise_the_alerts(prometheus):
    assert prometheus.alerts() - {"ScoreDrift"} == {"InputDrift", "UnscoredDies", "DieTurnedBad"}


def test_promtool_fires_every_alert_and_each_has_a_runbook_entry():
    cases = Path(__file__).with_name("alerts.test.yml")
    subprocess.run([require(shutil.which("promtool"), "promtool"), "test", "rules", cases], check=True)
    checks = [check for case in yaml.safe_load(cases.read_text())["tests"] for check in case["alert_rule_test"]]
    alerts = set(re.findall(r"- alert: (\w+)", (ROOT / "docker/prometheus/alerts.yml").read_text()))
    assert alerts == {check["alertname"] for check in checks if "exp_alerts" in check}
    assert alerts == set(re.findall(r"^## (\w+)$", (ROOT / "docs/guides/alerts.md").read_text(), re.MULTILINE))
