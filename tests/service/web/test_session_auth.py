import re
import time

from fastapi.routing import iter_route_contexts

from tests.service.conftest import ADMIN_KEY
from tests.service.floor import die_path, first
from tests.service.web.browsing import Visitor, die_page, signed_in
from waferscreen.web.sessions import COOKIE, LIFETIME_SECONDS


def page_routes(floor):
    routes = (route for route in iter_route_contexts(floor.client.app.routes) if route.methods)
    return [
        (method, re.sub(r"{.*?}", "1", route.path))
        for route in routes
        for method in route.methods
        if not route.path.startswith(("/v1/", "/docs", "/static/", "/openapi", "/healthz", "/readyz", "/metrics"))
    ]


def test_every_page_sends_a_stranger_to_the_sign_in(embedded):
    stranger, routes = Visitor(embedded), page_routes(embedded)
    stranger.open("/sign-in")
    assert {("GET", "/"), ("POST", "/wafers/1/dispositions")} < set(routes)
    for method, path in routes:
        if path != "/sign-in":
            reply = stranger.client.request(method, path, data={"token": stranger.token}, follow_redirects=True)
            assert (reply.status_code, reply.url.path) == (200, "/sign-in"), path


def test_every_form_needs_its_own_sessions_token(embedded):
    visitor, other = signed_in(embedded), signed_in(embedded)
    for path in [path for method, path in page_routes(embedded) if method == "POST"]:
        for token in ("", "é", other.token):
            assert "another site" in visitor.send(path, 403, token=token, key=ADMIN_KEY).text
        sibling = visitor.client.post(path, data={"token": visitor.token}, headers={"Sec-Fetch-Site": "same-site"})
        assert sibling.status_code == 403


def test_the_cookie_is_kept_from_scripts_and_other_sites_and_does_not_open_the_api(embedded):
    visitor = Visitor(embedded, base_url="https://testserver")
    cookie = visitor.sign_in().headers["Set-Cookie"]
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(cookie.split("; "))
    assert visitor.client.get("/v1/dies").status_code == 401


def test_signing_in_changes_the_token(embedded):
    visitor = Visitor(embedded)
    visitor.open("/sign-in")
    before = visitor.token
    visitor.sign_in()
    visitor.send("/sign-out", 403, token=before)


def test_a_session_ends_on_revoking_signing_out_tampering_and_age(embedded, monkeypatch):
    revoked, left, altered, aged = signed_in(embedded, "read"), *(signed_in(embedded) for _ in range(3))
    embedded.call("DELETE", "/v1/keys/read", 200)
    left.send("/sign-out")
    altered.client.cookies = {COOKIE: "A" + altered.client.cookies[COOKIE]}
    assert [one.client.get("/").status_code for one in (revoked, left, altered, aged)] == [303, 303, 303, 200]
    assert revoked.client.get("/wafers/1/map", headers={"Accept": "application/json"}).status_code == 401
    assert revoked.sign_in().status_code == 303

    later = time.time() + LIFETIME_SECONDS + 5
    monkeypatch.setattr(time, "time", lambda: later)
    assert aged.client.get("/").status_code == 303


def test_a_wrong_key_or_a_testers_key_is_told_why_it_is_refused(embedded):
    tester = embedded.key("prober", "submit")["Authorization"].split()[1]
    for key, why in (("not-a-key", "unknown or revoked"), (tester, "has the role submit")):
        reply = Visitor(embedded).sign_in(key)
        assert (reply.status_code, why in reply.text, key in reply.text) == (403, True, False)


def test_the_sign_in_leads_back_to_the_page_asked_for_and_never_to_another_site(embedded):
    visitor = Visitor(embedded)
    assert visitor.client.get("/dies?test=a%26b").headers["Location"] == "/sign-in?next=%2Fdies%3Ftest%3Da%2526b"
    assert visitor.sign_in(next="/dies?test=a%26b").headers["Location"] == "/dies?test=a%26b"
    for elsewhere in (
        "//a.invalid",
        "/\\a.invalid",
        "/\t/a.invalid",
        "https://a.invalid",
        "javascript:1",
        "/a\r\nX: 1",
    ):
        assert visitor.sign_in(next=elsewhere).headers["Location"] == "/"


def test_roles_and_products_hold_on_the_pages(embedded, wafers):
    die = first(embedded.submit(wafers[0]), "screen")
    reader, outsider = signed_in(embedded, "read"), signed_in(embedded, "engineer", ["other"])

    assert "Release die" not in reader.open(die_page(die))
    reader.send(die_page(die) + "/dispositions", 403, action="release", comment="mine")
    reader.send(die_page(die) + "/failures", 403)
    for path in ("/lots/1", "/lots/1/stack", "/wafers/1", "/wafers/1/map", die_page(die), die_page(die) + "/similar"):
        outsider.open(path, 404)
    outsider.send(die_page(die) + "/dispositions", 404, action="release", comment="mine")
    outsider.open("/products/demo", 403)
    assert not any(f">{die['lot_key']}<" in outsider.open(path) for path in ("/", "/dies", "/products"))
    assert embedded.get(die_path(die))["dispositions"] == []


def test_pages_and_their_errors_forbid_foreign_scripts_frames_and_caches(embedded):
    visitor = signed_in(embedded)
    for path, status in (
        ("/", 200),
        ("/lost", 404),
        ("/lots/1/close", 405),
        ("/sign-in", 200),
        ("/lots/9", 404),
        ("/lots/x", 422),
        ("/dies/none", 404),
    ):
        reply = visitor.client.get(path)
        assert (reply.status_code, reply.headers["Content-Type"]) == (status, "text/html; charset=utf-8")
        assert {"script-src 'self'", "frame-ancestors 'none'"} < set(
            reply.headers["Content-Security-Policy"].split("; ")
        )
        assert reply.headers["Cache-Control"] == "no-store"
