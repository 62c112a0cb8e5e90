import re
import time

from tests.service.conftest import ADMIN_KEY
from tests.service.floor import die_path, first
from tests.service.web.browsing import MARKUP, die_page, hidden_fields, signed_in, text_of
from waferscreen.web.sessions import LIFETIME_SECONDS

COMMENT = f"Cracked at the edge\n{MARKUP}"


def comments(floor):
    return [made["comment"] for made in floor.get("/v1/wafers/1/dispositions")["items"]]


def test_a_form_sent_after_the_sign_in_ended_is_offered_again_after_the_next(embedded, wafers, monkeypatch):
    embedded.submit(wafers[0])
    visitor, later = signed_in(embedded), time.time() + LIFETIME_SECONDS + 5
    monkeypatch.setattr(time, "time", lambda: later)
    form = {"token": visitor.token, "action": "scrap", "comment": COMMENT}

    page = visitor.client.post("/wafers/1/dispositions", data=form, follow_redirects=True)
    for key in ("mistyped", ADMIN_KEY):
        assert "What you typed is kept" in page.text
        page = visitor.client.post(page.url, data=hidden_fields(page.text) | {"key": key})

    assert "Cracked at the edge" in text_of(page.text) and "<img src=x" not in page.text and comments(embedded) == []
    visitor.client.post(re.findall(r'<form method="post" action="(.*?)"', page.text)[-1], data=hidden_fields(page.text))
    assert comments(embedded) == [COMMENT]


def test_a_refused_form_shows_its_text_and_only_our_own_is_offered_again(embedded, wafers):
    embedded.submit(wafers[0])
    visitor, form = signed_in(embedded), {"token": "of an earlier sign-in", "action": "hold", "comment": COMMENT}
    assert "Cracked" in visitor.send("/wafers/1/dispositions", 409, action="release", comment=COMMENT).text
    for path in ("/wafers/1/dispositions", "/sign-in?resend=/wafers/1/dispositions"):
        for headers in ({"Origin": "http://other.invalid"}, {"Sec-Fetch-Site": "cross-site"}):
            assert "Cracked" not in visitor.client.post(path, data=form, headers=headers).text

    refused = visitor.send("/wafers/1/dispositions", 403, **form)
    visitor.send("/wafers/1/dispositions", **hidden_fields(refused.text))

    assert comments(embedded) == [COMMENT]


def test_what_is_hard_to_undo_is_asked_about_first(embedded, wafers):
    die = first(embedded.submit(wafers[0]), "screen")
    embedded.post(f"{die_path(die)}/failures", 201, json={})
    visitor, release = signed_in(embedded, "engineer"), {"action": "release", "comment": "why"}
    for path, fields, question in (
        ("/dies/dispositions", release | {"die": f"1:{die['die_row']}"}, "Release a confirmed failure?"),
        (f"{die_page(die)}/dispositions", release, "Release a confirmed failure?"),
        ("/wafers/1/dispositions", release, "Release a confirmed failure?"),
        ("/lots/1/dispositions", release, "Release a confirmed failure?"),
        ("/lots/1/close", {}, "Close lot L7?"),
        ("/lots/1/dispositions", {"action": "scrap", "comment": "why"}, "Scrap lot L7?"),
    ):
        embedded.dispose("/v1/wafers/1", "hold")
        before = embedded.get("/v1/lots/1")
        asked = visitor.send(path, 200, **fields).text
        assert question in asked and embedded.get("/v1/lots/1") == before
        visitor.send(path, **hidden_fields(asked))
    lot = embedded.get("/v1/lots/1")
    assert (lot["closed_by"], lot["wafers"][0]["status"]) == ("engineer", "scrapped")
    assert comments(embedded).count("why") == 4


def test_messages_are_in_our_own_words(embedded, wafers):
    page, visitor = die_page(embedded.submit(wafers[0])["dies"][0]), signed_in(embedded)
    for path, fields, words in (
        (f"{page}/dispositions", {"action": "scrap", "comment": " "}, "`comment` must not be empty."),
        (f"{page}/dispositions", {"action": "scrap", "comment": "x" * 4001}, "at most 4,000 characters."),
        (f"{page}/failures", {"source": "", "comment": ""}, "Say where the failure was found"),
        ("/dies/dispositions", {"action": "scrap", "comment": "why"}, "Tick the dies"),
        ("/dies/dispositions", {"action": "scrap", "comment": "why", "die": "1:x"}, "must be a whole number."),
        ("/products/demo/failures/preview", {}, "Choose the file"),
        ("/products/demo/failures", {"reports": "["}, "is not valid JSON."),
    ):
        assert words in text_of(visitor.send(path, 422, **fields).text)
    assert "`since` must be a date" in visitor.open("/dies", 422, since="yesterday")
    assert "There is no such page." in visitor.open("/lot/1", 404)


def test_a_reader_is_offered_no_action_and_refused_each(embedded, wafers):
    reply, reader = embedded.submit(wafers[0]), signed_in(embedded, "read")
    die, version, submission = die_page(reply["dies"][0]), reply["model_version"], f"/submissions/{reply['id']}"
    fields = {"action": "scrap", "comment": "x", "die": "1:0", "percent": 99, "version": 1, "source": "x"}
    fields |= {"confirmed": "yes", "reports": '[{"wafer_id": 1, "die_row": 0}]'}
    for path in ("/lots/1", "/wafers/1", die, submission, "/dies", "/products/demo", "/products/demo/failures"):
        assert 'name="comment"' not in reader.open(path)
    for path in (
        *(f"/lots/1/{action}" for action in ("dispositions", "close", "rescore")),
        *(f"/products/demo/{action}" for action in ("recipe", "target-yield", "failures", "rollback")),
        *("/dies/dispositions", f"{die}/failures/1/withdraw", f"{submission}/withdraw"),
    ):
        reader.send(path, 403, **fields)
    signed_in(embedded, "engineer").send(f"/products/demo/models/{version}/activate", 403, **fields)
