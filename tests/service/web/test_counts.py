"""Whatever has happened to a wafer, the dies by outcome sum to the total wherever they are shown."""

import re
from collections import Counter
from dataclasses import replace
from itertools import count

import numpy as np
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.service.floor import LOTS, as_file, without_results
from tests.service.web.browsing import csv_rows, signed_in

OUTLIER, FAILED, UNSCORED, GOOD = 51, 52, 50, 53
DECISIONS = st.sampled_from(["release", "scrap"])
EVENTS = st.one_of(
    st.tuples(st.sampled_from(["wafer", "lot"]), DECISIONS | st.just("hold")),
    st.tuples(st.just("dies"), DECISIONS),
    st.tuples(st.just("retest"), st.sampled_from([3600, -3600])),
    st.tuples(st.just("withdraw"), st.sampled_from([0, -1])),
    st.tuples(st.just("rescore"), st.sampled_from([{}, {"binding": ["nnr", "gdbn"]}, {"sampled_testing": "good"}])),
)


def numbers(pattern, page):
    return [int(number.replace(",", "")) for number in re.findall(pattern, page)]


def check_page(page, dies, shipped):
    tiles = numbers(r'class="outcome">.*?<dd>([\d,]+)', page)
    *causes, lost = numbers(r'<td class="number">([\d,]+)<', re.search(r'(?s)id="loss".*?</table>', page)[0])
    assert numbers(r"<dt>Dies</dt><dd>([\d,]+)", page) == [dies] == [sum(tiles)]
    assert (tiles[0], sum(causes), lost) == (shipped, dies - shipped, dies - shipped)


class Story:
    """One wafer, in a lot of its own beside a wafer that only the lot's dispositions touch."""

    def __init__(self, floor, wafer, other):
        spoiled = replace(wafer, values=wafer.values.copy(), passed=wafer.passed.copy())
        spoiled.values[OUTLIER] += 50 * np.nanstd(wafer.values, axis=0)
        spoiled.values[FAILED], spoiled.passed[FAILED] = wafer.values[FAILED] * 1.1, False
        self.floor, self.wafer, self.sent = floor, wafer, [floor.submit(spoiled)]
        self.id, self.lot_id = (self.sent[0]["wafers"][0][name] for name in ("id", "lot_id"))
        floor.submit(other)

    def happen(self, event, how):
        post, sequence = self.floor.client.post, self.floor.get(f"/v1/wafers/{self.id}")["sequence"]
        said, replies = {"action": how, "comment": "why", "sequence": sequence}, []
        if event in ("wafer", "dies"):
            paths = [""] if event == "wafer" else [f"/dies/{row}" for row in (OUTLIER, FAILED, UNSCORED, GOOD)]
            replies = [post(f"/v1/wafers/{self.id}{path}/dispositions", json=said) for path in paths]
        elif event == "lot":
            self.floor.dispose(f"/v1/lots/{self.lot_id}", how)
        elif event == "retest":  # Two now read well, and a good die fails. With an earlier time, that is in doubt.
            again = self.wafer.take(np.array([OUTLIER, FAILED, GOOD]))
            again.values[2], again.passed[2] = again.values[2] * 1.1, False
            replies = [post(LOTS, content=as_file([replace(again, tested_at=again.tested_at + how)]))]
            self.sent.append(replies[0].json())
        elif event == "withdraw":
            self.floor.withdraw(self.sent[how])
        else:
            self.floor.set_recipe(**how, limits={"nnr_sigmas": 3})
            self.floor.post(f"/v1/wafers/{self.id}/rescore")
        assert {reply.status_code for reply in replies} <= {200, 201, 409}


def test_the_dies_by_outcome_sum_to_the_total_on_every_page_and_in_every_state(embedded, fab):
    visitor, names, seen = signed_in(embedded), count(), set()
    whole = fab.lot("C", wafers=2, seed=5, fail_rate=0).wafers
    wafer, other = (replace(one.take(np.arange(100)), tested_at=np.full(100, 1.7e9)) for one in whole)

    @settings(max_examples=6, suppress_health_check=list(HealthCheck))
    @given(st.booleans(), st.lists(EVENTS, min_size=2, max_size=5))
    @example(False, [("rescore", {"binding": ["nnr"]}), ("retest", 3600), ("wafer", "hold"), ("lot", "release")])
    @example(True, [("retest", -3600), ("wafer", "release")])
    @example(False, [("dies", "scrap"), ("dies", "release")])
    @example(True, [("dies", "scrap"), ("rescore", {"sampled_testing": "good"})])
    @example(False, [("lot", "scrap"), ("retest", 3600)])
    @example(False, [("lot", "hold"), ("withdraw", 0)])
    def check(is_held, events):
        lot_key = f"C{next(names)}"
        embedded.set_recipe()
        own = without_results(wafer) if is_held else wafer
        story = Story(embedded, replace(own, lot_key=lot_key), replace(other, lot_key=lot_key))
        for event in events:
            story.happen(*event)
        for revision in embedded.get(f"/v1/wafers/{story.id}/revisions")["items"]:
            table = embedded.get(f"/v1/wafers/{story.id}/dies", revision=revision["number"])
            page = visitor.open(f"/wafers/{story.id}", revision=revision["number"])
            check_page(page, len(table["ships"]), sum(table["ships"]))
            assert set(table["wafer_status"] or ["withdrawn"]) == {revision["status"]}
        stored, drawn = embedded.get(f"/v1/wafers/{story.id}"), visitor.client.get(f"/wafers/{story.id}/map").json()
        shipping = dict.fromkeys(("released", "untested"), "shipping")
        assert Counter(shipping.get(one, one) for one in drawn["outcome"] if one != "withdrawn") == stored["outcomes"]
        dies = embedded.all_pages("/v1/dies", lot_id=story.lot_id)
        check_page(visitor.open(f"/lots/{story.lot_id}"), len(dies), sum(die["ships"] for die in dies))
        assert sum(numbers(r'title="([\d,]+) dies?"', visitor.open("/", lot_key=lot_key))) == len(dies)
        [row] = csv_rows(visitor.open("/lots/export", lot_key=lot_key))
        assert sum(map(int, list(row.values())[list(row).index("dies") + 1 :])) == len(dies)
        seen.update([*drawn["outcome"], f"a {stored['status']} wafer"])

    check()

    causes = {"tester", "model", "nnr", "unscored", "screened_before", "in_doubt", "on_hold", "scrapped", "released"}
    states = {f"a {status} wafer" for status in ("ok", "hold", "released", "scrapped", "withdrawn")}
    assert (causes | states) - seen == set()
