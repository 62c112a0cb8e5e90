import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from waferscreen.api.request_log import RequestLog
from waferscreen.runtime.metrics import Metrics
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.screen import screen
from waferscreen_model.scoring.model import Model


def scrape(metrics, name):
    samples = (
        sample for family in text_string_to_metric_families(metrics.render().decode()) for sample in family.samples
    )
    return {tuple(sample.labels.values()): sample.value for sample in samples if sample.name == f"waferscreen_{name}"}


@pytest.fixture(scope="module")
def summary(bundle, fab):
    return screen(Model.load(bundle), Recipe(), fab.lot("SECRET-LOT", 1).wafers[0]).summary


def test_requests_are_counted_by_template_so_clients_cannot_make_labels():
    app, metrics = FastAPI(), Metrics()
    app.add_middleware(RequestLog, metrics=metrics)
    app.get("/inverse/{number}")(lambda number: 1 / int(number))
    client = TestClient(app, raise_server_exceptions=False)
    for method, path in [("GET", "/inverse/1"), ("GET", "/inverse/2"), ("GET", "/inverse/0"), ("BREW", "/tea")]:
        client.request(method, path)
    assert scrape(metrics, "http_requests_total") == {
        ("GET", "/inverse/{number}", "200"): 2,
        ("GET", "/inverse/{number}", "500"): 1,
        ("other", "unmatched", "404"): 1,
    }
    assert scrape(metrics, "http_requests_in_flight") == {(): 0}


def test_a_wafer_is_counted_under_its_product_and_never_its_lot(summary):
    metrics = Metrics()
    metrics.observe("demo", summary)
    assert sum(scrape(metrics, "dies_total").values()) == summary.dies
    assert scrape(metrics, "model_screens_total") == {("demo",): summary.screened}
    assert b"SECRET-LOT" not in metrics.render()


def test_an_active_product_starts_at_zero():
    metrics = Metrics()
    metrics.watch_models(lambda: {"demo": "v1"})
    assert scrape(metrics, "dies_turned_bad_total") == {("demo",): 0}


def test_drift_needs_two_of_three_lots_and_a_new_model_clears_it(summary):
    metrics, active, seen = Metrics(), {"demo": summary.model_version}, []
    metrics.watch_models(lambda: active)
    for lot, drift in enumerate([0.1, 0, 0, 0.1, 0.1]):
        metrics.observe("demo", summary.model_copy(update={"lot_key": str(lot), "input_drift": drift}))
        seen.append(scrape(metrics, "input_drift")["demo",])
    assert seen == [0, 0, 0, 0, 0.1]
    active["demo"] = "retrained"
    assert scrape(metrics, "input_drift") == {}


def test_metrics_are_served_while_the_models_cannot_be_read():
    metrics = Metrics()
    metrics.watch_models(lambda: 1 / 0)
    metrics.watch_capacity(lambda: 3, 4)
    assert scrape(metrics, "lots_in_work") == {(): 3}
