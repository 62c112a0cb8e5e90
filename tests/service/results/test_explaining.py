import math

import pytest

from tests.service.floor import die_path, first


def test_an_explanation_agrees_with_the_stored_result(embedded, wafers):
    reply = embedded.submit(*wafers)
    for die in (first(reply, "screen"), first(reply, "pass")):
        found = embedded.get(f"{die_path(die)}/explanation")
        assert (found["score"], found["p_value"]) == pytest.approx((die["score"], die["p_value"]), rel=1e-4)
    die = first(reply, "screen")
    found = embedded.get(f"{die_path(die)}/explanation")
    worst = found["tests"].index(die["top_tests"][0])
    assert (found["measured"][worst], found["expected"][worst]) == pytest.approx(
        (die["top_measured"][0], die["top_expected"][0]), rel=1e-4
    )

    values = embedded.get(f"/v1/wafers/{die['wafer_id']}/values", test=die["top_tests"][0])["values"]
    assert values[die["die_row"]] == found["measured"][worst]
    peers = [value for value, passed in zip(values, wafers[0].passed, strict=True) if passed]
    assert sum(value < found["measured"][worst] for value in peers) <= found["percentile"][worst] / 100 * len(peers)
    assert sum(value <= found["measured"][worst] for value in peers) >= found["percentile"][worst] / 100 * len(peers)


def test_any_scored_die_can_be_reconstructed(embedded, wafers):
    reply = embedded.submit(wafers[0])
    found = embedded.get(f"{die_path(first(reply, 'pass'))}/reconstruction")
    assert len(found["reconstructed"]) == len(embedded.get(f"/v1/wafers/{reply['wafers'][0]['id']}/tests")["tests"])
    assert set(found["profile"]) == set(found["programs"])
    assert "no score" in embedded.call("GET", f"{die_path(first(reply, 'fail'))}/explanation", 409).text


def test_a_die_comes_with_its_neighbours(embedded, wafers):
    die = embedded.submit(wafers[0])["dies"][len(wafers[0]) // 2]
    detail = embedded.get(die_path(die))
    assert detail["die"]["score"] == die["score"]
    distances = [math.dist((die["die_x"], die["die_y"]), (one["die_x"], one["die_y"])) for one in detail["neighbours"]]
    assert distances == pytest.approx([1] * 4 + [math.sqrt(2)] * 4)
    assert [one["revision"] for one in detail["history"]] == [1]
