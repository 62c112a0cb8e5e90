from dataclasses import replace

import numpy as np

from tests.service.floor import die_path, without_results


def test_a_wafer_keeps_its_recipe_until_it_is_rescored(floor, wafers):
    [before] = floor.submit(wafers[0])["wafers"]
    path = f"/v1/wafers/{before['id']}"
    predicted = floor.get(f"{path}/what-if", target_yield=0.8)
    assert floor.set_recipe(target_yield=0.8)["version"] == floor.set_recipe(target_yield=0.8)["version"] == 2
    assert floor.submit(wafers[0].take(np.arange(3)))["wafers"][0]["recipe_version"] == 1

    after = floor.post(f"{path}/rescore")

    assert (after["revision"], after["recipe_version"], after["screened"]) == (3, 2, predicted["screened"])
    assert [die["die_row"] for die in after["changed"]] == predicted["newly_screened"] != []
    assert floor.post(f"{path}/rescore")["revision"] == 3
    assert [one["cause"] for one in floor.get(f"{path}/revisions")["items"]] == ["submission", "submission", "rescore"]


def test_a_recipe_that_cannot_be_met_is_refused(embedded):
    for recipe, cause in (
        ({"target_yield": 0.999999}, "calibration dies"),
        ({"bindng": []}, "bindng"),
        ({"columns": {"X": "nonsense"}}, "nonsense"),
    ):
        assert cause in embedded.call("PUT", "/v1/products/demo/recipe", 422, json=recipe).json()["detail"]
    assert embedded.get("/v1/products/demo/recipe")["version"] == 1


def test_declaring_sampled_testing_lifts_the_hold_on_a_rescore(embedded, wafers):
    [held] = embedded.submit(without_results(wafers[0]))["wafers"]
    embedded.set_recipe(sampled_testing="good")
    [wafer] = embedded.post(f"/v1/lots/{held['lot_id']}/rescore")["items"]
    assert (held["status"], wafer["status"]) == ("hold", "ok")
    assert wafer["shipped"] == wafer["passed"] + wafer["unscored"]


def test_closing_a_lot_applies_binding_zpat_as_a_new_revision(floor, fab):
    floor.set_recipe(binding=["zpat"])
    lot = fab.lot("Z", wafers=8, seed=72, fail_rate=0).wafers
    row = next(die["die_row"] for die in floor.submit(lot[0])["dies"] if (die["p_value"] or 0) > 0.5)
    reply = floor.submit(*(replace(wafer, passed=np.arange(len(wafer)) != row) for wafer in lot[1:7]))
    lot_path = f"/v1/lots/{reply['wafers'][0]['lot_id']}"

    closed = floor.post(f"{lot_path}/close")["items"]

    assert [wafer["revision"] for wafer in closed] == [2] + [1] * 6
    assert [(die["die_row"], die["decision"]) for die in closed[0]["changed"]] == [(row, "screen")]
    assert "zpat" in floor.get(die_path({"wafer_id": closed[0]["id"], "die_row": row}))["die"]["reason"]
    assert floor.get(lot_path)["closed_by"] == "setting:admin"
    assert "zpat" in floor.submit(lot[7])["dies"][row]["rules"]
