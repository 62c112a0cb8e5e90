import re

from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient

from tests.service.floor import LOTS

OPEN = {"/healthz", "/readyz", "/metrics", "/openapi.json", "/docs", "/docs/assets", "/sign-in", "/static"}


def test_every_route_is_closed_unless_it_is_on_the_open_list(embedded):
    app = embedded.client.app
    routes = [(method, route.path) for route in iter_route_contexts(app.routes) for method in route.methods or ["GET"]]
    assert {path for _, path in routes} >= OPEN | {LOTS.replace("demo", "{product}")}

    for headers in (
        {},
        {"Authorization": "Bearer wrong"},
        {"Authorization": "Bearer "},
        {"Authorization": "Basic YTpi"},
    ):
        stranger = TestClient(app, headers=headers, follow_redirects=False)
        for method, path in [*routes, ("GET", "/v1/not-a-route")]:
            if path in OPEN or path.startswith("/static/plotly-"):
                continue
            reply = stranger.request(method, re.sub(r"{.*?}", "1", path))
            if path.startswith("/v1/"):
                assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), path
            else:
                assert (reply.status_code, reply.headers["Location"].partition("?")[0]) == (303, "/sign-in"), path


def test_the_open_routes_hold_no_lot_data(embedded, wafers):
    embedded.get(f"/v1/wafers/{embedded.submit(wafers[0])['wafers'][0]['id']}")
    stranger = TestClient(embedded.client.app)
    pages = {path: stranger.get(path).raise_for_status().text for path in OPEN - {"/docs/assets", "/static"}}
    assert not any(wafers[0].lot_key in page for page in pages.values())
    assert '/wafers/{wafer_id}"' in pages["/metrics"]


def test_the_reference_is_complete_and_loads_nothing_from_outside(embedded):
    page, document = embedded.client.get("/docs").text, embedded.client.get("/openapi.json")
    for address in re.findall(r'(?:src|href)="(.*?)"', page):
        embedded.call("GET", f"/{address}", 200)
    assert (
        set(re.findall(r'"#/components/schemas/(.*?)"', document.text))
        <= document.json()["components"]["schemas"].keys()
    )


def test_errors_are_problem_documents_that_echo_no_input(embedded):
    for status, reply in {
        404: embedded.client.get("/v1/nothing"),
        405: embedded.client.delete("/v1/dies"),
        422: embedded.client.post("/v1/keys", json={"name": "a", "role": "secret-value"}),
    }.items():
        assert reply.headers["Content-Type"] == "application/problem+json"
        assert reply.json()["status"] == reply.status_code == status
        assert reply.json()["request_id"] == reply.headers["X-Request-ID"]
        assert "secret-value" not in reply.text


def test_bodies_past_a_limit_are_refused(embedded):
    json = {"Content-Type": "application/json"}
    embedded.post("/v1/keys", 413, content=iter([b" " * 2**20, b" "]), headers=json)
    embedded.post("/v1/keys", 400, content=b"[" * 100_000, headers=json)
    embedded.post(LOTS, 413, content=b"x", headers={"Content-Length": str(2**40)})
    embedded.post(LOTS, 413, content=b'{"wafers":' + b"[" * 100_000)
    embedded.post(LOTS, 413, files=[("file", ("a.csv", b"x"))] * 501)
