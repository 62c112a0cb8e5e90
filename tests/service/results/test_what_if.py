from dataclasses import replace

import numpy as np
import pytest

from tests.service.floor import die_path


@pytest.mark.parametrize("target_yield", [0.9, 0.99])
def test_it_foretells_a_rescore_under_binding_rules_and_dispositions(embedded, wafers, target_yield):
    rules = {"binding": ["nnr"], "limits": {"nnr_sigmas": 3.5, "screen_factor": 1000}}
    embedded.set_recipe(**rules)
    embedded.submit(replace(wafers[1], lot_key="OLDER"))
    reply = embedded.submit(wafers[0])
    mildest = sorted((die for die in reply["dies"] if die["decision"] == "screen" and not die["rules"]), key=by_score)
    embedded.dispose(die_path(mildest[0]), "scrap")
    embedded.dispose(die_path(mildest[1]), "release")
    embedded.post(f"{die_path(mildest[2])}/failures", 201, json={})
    before = np.array(embedded.get("/v1/wafers/2/dies")["ships"])

    wafer = embedded.get("/v1/wafers/2/what-if", target_yield=target_yield)
    lots = embedded.get("/v1/products/demo/what-if", target_yield=target_yield, lots=2)

    embedded.set_recipe(**rules, target_yield=target_yield)
    screened = [embedded.post(f"/v1/wafers/{wafer_id}/rescore")["screened"] for wafer_id in (2, 1)]
    after = embedded.get("/v1/wafers/2/dies")
    assert wafer["cleared"] == np.flatnonzero(after["ships"] & ~before).tolist()
    assert wafer["newly_screened"] == np.flatnonzero(before & ~np.array(after["ships"])).tolist()
    assert wafer["still_stopped"] > 0 if target_yield > 0.95 else wafer["newly_screened"]
    assert [lot["screened"] for lot in lots["lots"]] == screened and lots["total"]["screened"] == sum(screened)
    assert lots["total"]["failures_screened"] == (after["decision"][mildest[2]["die_row"]] == "screen")


def by_score(die):
    return die["score"]
