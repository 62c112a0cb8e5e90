from dataclasses import replace

import numpy as np

from tests.service.floor import die_path, first, without_results
from waferscreen.results import similar
from waferscreen.results.similar import Signature
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import Decision


def listed(found):
    return sorted((die for lot in found["lots"] for die in lot["dies"]), key=lambda die: -die["similarity"])


def test_shipped_dies_with_the_same_defect_come_first(embedded, fab):
    # Few dies are screened at this yield, so that many with the defect ship.
    embedded.set_recipe(target_yield=0.998)
    lots = [fab.lot(key, 3, defect_rate=0.04, kinds=["recurring", "group", "single"], strength=1.3) for key in "AB"]
    places = {(one.lot_key, one.wf_key, one.row) for lot in lots for one in lot.defects if one.kind == "recurring"}
    dies = [die for lot in lots for die in embedded.submit(*lot.wafers)["dies"]]

    def has_it(die):
        return (die["lot_key"], die["wf_key"], die["die_row"]) in places

    escapes = [die for die in dies if has_it(die) and die["ships"]]
    assert 8 < len(escapes) < 0.02 * len(dies)
    shares = []
    for failure in escapes[:8]:
        found = embedded.get(die_path(failure) + "/similar", limit=5)
        assert all(die["ships"] and die_path(die) != die_path(failure) for die in listed(found))
        assert all(die["lot_key"] == lot["lot_key"] for lot in found["lots"] for die in lot["dies"])
        shares.append(np.mean([has_it(die) for die in listed(found)]))
    assert np.mean(shares) > 0.6


def test_a_request_searches_a_bounded_number_of_wafers_and_the_next_goes_on(floor, wafers):
    piece = wafers[0].take(np.arange(60))
    reply = floor.submit(*(replace(piece, wf_key=str(number)) for number in range(52)))
    path = die_path(first(reply, "pass")) + "/similar"

    newest = floor.get(path, limit=1000)
    oldest = floor.get(path, limit=1000, cursor=newest["next_cursor"])

    assert (newest["wafers_searched"], oldest["wafers_searched"], oldest["next_cursor"]) == (50, 2, None)
    assert not {die["wafer_id"] for die in listed(newest)} & {die["wafer_id"] for die in listed(oldest)}
    assert listed(newest)[0]["similarity"] > 0.999


def test_nothing_is_listed_from_a_held_wafer_and_a_die_with_no_score_is_refused(embedded, wafers):
    reply = embedded.submit(without_results(wafers[0]))
    assert embedded.get(die_path(first(reply, "pass")) + "/similar")["lots"] == []
    embedded.call("GET", die_path(first(reply, "fail")) + "/similar", 409)


def test_the_rough_look_keeps_the_closest_dies(bundle, fab, monkeypatch):
    monkeypatch.setattr(similar, "_CANDIDATE_RESULTS", 0)
    model = Model.load(bundle)
    examined = model.examine(fab.lot("NEW", 1, defect_rate=0.05, kinds=["recurring", "group", "single"]).wafers[0])
    decision, deviations = model.decide(examined, 0.99).decision, model.deviations(examined)
    ships = decision == Decision.PASS
    for die in np.flatnonzero(decision == Decision.SCREEN):
        signature = Signature.of(deviations[die], model.manifest.programs)
        in_full, found = (
            signature.similarity(deviations[:, signature.tests]) * ships,
            signature.search(model, examined, ships, 5),
        )
        closest = np.argsort(-in_full)[: max(5, (in_full >= 0.5).sum())]
        np.testing.assert_allclose(found[closest], in_full[closest], atol=1e-4)
        assert 0 < np.count_nonzero(found) < ships.sum() / 2


def test_one_wild_test_does_not_stand_for_a_signature_of_several():
    signature = Signature.of(np.array([4, -4, 4, 0.5, np.nan], np.float32), list("aaabb"))
    dies = np.array([[3, -3, 3], [40, 0, np.nan], [-4, 4, -4]], np.float32)
    np.testing.assert_allclose(signature.similarity(dies), [0.75, 1 / 3, -1])


def test_a_gross_test_in_a_long_program_outweighs_chance_in_a_program_of_one():
    deviation = np.array([6, *[1, -1] * 50, 2.5], np.float32)
    assert Signature.of(deviation, ["long"] * 101 + ["short"]).tests.tolist() == [0, 101]


def test_a_die_with_nothing_unusual_resembles_none():
    assert Signature.of(np.zeros(3, np.float32), list("abc")).similarity(np.ones((2, 0), np.float32)).tolist() == [0, 0]
