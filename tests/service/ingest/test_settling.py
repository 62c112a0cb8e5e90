"""How holds last and end, and how mistakes and damage are undone."""

from dataclasses import replace

import numpy as np
import pytest

from tests.service.floor import LOTS, die_path, first, packaged, verdicts, without_results
from tests.service.ingest.conftest import stored, watch
from tests.service.probing import as_csv, as_stdf, at, numbered, probed, with_dies
from tests.service.readers.table_files import assert_same
from waferscreen.results.wafers import get_state


def path_of(reply):
    return f"/v1/wafers/{reply['wafers'][0]['id']}"


def causes(reply):
    return [hold["cause"] for hold in reply["wafers"][0]["holds"]]


def results(dies):
    return [(die["die_row"], die["decision"], die["score"], die["ships"]) for die in dies]


@pytest.fixture(scope="module")
def shifted_piece_and_rest(fab, wafer):
    shifted = numbered(fab.lot("L7", wafers=1, seed=70, shift_share=0.1, shift_sigmas=4).wafers[0])
    rows = np.arange(len(wafer)) % 7 == 0
    return shifted.take(rows), wafer.take(~rows)


@pytest.mark.parametrize("ending", ["release", "rescore"])
def test_a_hold_outlasts_the_rest_of_the_wafer_until_a_release_or_a_rescore(line, shifted_piece_and_rest, ending):
    piece, rest = shifted_piece_and_rest
    assert "shifted" in causes(line.submit(piece))
    reply = line.submit(rest.take(np.arange(200)))
    [hold] = [hold for hold in reply["wafers"][0]["holds"] if hold["cause"] == "shifted"]
    assert (hold["found_in"], reply["wafers"][0]["shipped"]) == (1, 0)
    assert "shifted" in causes({"wafers": line.post(f"/v1/lots/{reply['wafers'][0]['lot_id']}/close")["items"]})

    line.dispose(path_of(reply), "release") if ending == "release" else line.post(f"{path_of(reply)}/rescore")

    assert "shifted" not in causes(line.submit(rest.take(np.arange(200, len(rest)))))


def test_a_hold_outlasts_the_rest_of_the_wafer_under_watch(line, shifted_piece_and_rest, tmp_path):
    rounds = [{f"{number}.csv": as_csv(piece)} for number, piece in enumerate(shifted_piece_and_rest)]
    assert "Since revision 1: The wafer has shifted" in watch(line, tmp_path, rounds).notice


def test_a_hold_that_only_waited_for_more_dies_ends_with_them(line, wafer, good):
    [hold] = line.submit(without_results(wafer.take(good[:5])))["wafers"][0]["holds"]
    assert hold["until_more_dies"] and causes(line.submit(wafer)) == []


def test_a_file_that_grows_under_watch_does_not_undo_a_failing_retest(line, wafer, good, tmp_path):
    start, failing = np.arange(200), good[good < 200][:2]
    rounds = [{"a.csv": wafer.take(start)}, {"b.csv": probed(wafer, failing, "fail")}, {"a.csv": wafer}]
    outcome = watch(line, tmp_path, [{name: as_csv(dies) for name, dies in files.items()} for files in rounds])
    assert [outcome.of(wafer, row)["decision"] for row in failing] == ["fail"] * 2 and outcome.shipped > 250


@pytest.mark.parametrize("names", [{"lot_key": ""}, {"lot_key": "", "wf_key": ""}])
def test_a_growing_file_with_no_lot_name_leaves_one_ink_map(line, wafer, tmp_path, names):
    unnamed = replace(wafer, **names)
    outcome = watch(line, tmp_path, [{"a.csv": as_csv(unnamed.take(np.arange(end)))} for end in (200, len(wafer))])
    assert (len(outcome.maps), len(outcome.dies)) == (1, len(wafer)) and outcome.shipped
    other = replace(probed(wafer, np.arange(len(wafer))), **names)
    assert len(watch(line, tmp_path, [{"a.csv": as_csv(other)}]).maps) == 2


def test_a_scrapped_wafer_stays_scrapped_under_another_spelling(floor, wafers):
    floor.dispose(path_of(floor.submit(wafers[0])), "scrap")
    reply = floor.submit(replace(wafers[0], lot_key="l07", wf_key="1"), replace(wafers[1], lot_key="l7"))
    assert not any(die["ships"] for die in reply["dies"] if die["wf_key"] == "01")
    assert len(floor.get("/v1/wafers")["items"]) == 2 and len(floor.get("/v1/lots")["items"]) == 1


def test_searches_and_lists_of_failures_match_names_however_they_are_spelled(floor, wafers):
    die, names = first(floor.submit(wafers[0]), "screen"), {"lot_key": "l007", "wf_key": "1"}
    assert len(floor.all_pages("/v1/dies", **names)) == len(wafers[0])
    for path, wanted in (
        ("dies", {"wf_key": "1", "decision": "screen"}),
        ("wafers", names),
        ("lots", {"search": "l07"}),
    ):
        assert floor.get(f"/v1/{path}", **wanted)["items"]
    assert floor.get("/v1/lots", lot_key="l7")["items"] and not floor.get("/v1/wafers", wf_key="10")["items"]
    listing = f"Lot,Wafer,X,Y\nl7,1,{die['die_x']},{die['die_y']}\n"
    assert floor.post("/v1/products/demo/failures", 201, content=listing)["recorded"] == 1


def test_a_die_in_doubt_needs_a_release_of_its_own(line, wafer, good):
    line.submit(at(wafer, 0))
    reply = line.submit(probed(wafer, good[0], "fail", hours=-1))
    line.dispose(path_of(reply), "release")
    assert [stored(line).of(wafer, row)["ships"] for row in good[:2]] == [False, True]
    line.dispose(die_path(reply["dies"][good[0]]), "release")
    assert stored(line).of(wafer, good[0])["ships"]


def test_a_released_wafer_keeps_its_orientation_and_the_first_programs_fails(line, wafer):
    before = line.post(LOTS, 201, content=as_stdf(wafer))
    issued = stored(line).maps["L7_01.sinf"]
    mended = probed(wafer, np.argmin(wafer.passed))
    line.post(LOTS, 201, content=as_stdf(mended, wcr={"flat": b"U", "x": b"L"}, program="SIM_CP2"))
    line.dispose(path_of(before), "release")
    after = stored(line)
    assert "FNLOC:180" in after.maps["L7_01.sinf"] and not after.of(wafer, np.argmin(wafer.passed))["ships"]
    assert after.maps["L7_01.sinf"].count("F0") == issued.count("F0") - 1
    assert sum(old != new for old, new in zip(issued.split(), after.maps["L7_01.sinf"].split(), strict=True)) < 8


def test_declaring_part_ids_unique_merges_the_rows_and_keeps_their_scraps(line, recipe, wafer, good):
    parts = packaged(wafer)
    line.submit(parts)
    reply = line.submit(probed(parts, good[:2]))
    line.dispose(die_path(reply["dies"][-1]), "scrap")
    line.set_recipe(**recipe, unique_part_ids=True)

    assert line.post(f"{path_of(reply)}/rescore")["status"] == "ok"

    dies = stored(line).dies
    assert len(dies) == len(line.all_pages("/v1/dies")) == len(parts)
    assert [(dies[row]["attempts"], dies[row]["ships"]) for row in good[:2]] == [(2, True), (2, False)]


@pytest.mark.parametrize("wrong_first", [False, True])
def test_withdrawing_the_wrong_file_leaves_the_wafer_as_the_right_one_has_it(floor, wafers, wrong_first):
    right, wrong = wafers[0].take(np.arange(20, len(wafers[0]))), replace(wafers[1], wf_key=wafers[0].wf_key)
    alone = floor.submit(replace(right, lot_key="alone"))
    replies = {id(one): floor.submit(one) for one in ([wrong, right] if wrong_first else [right, wrong])}
    mistake = replies[id(wrong)]
    assert floor.submit(right, expect=200)["wafers"][0]["status"] == "hold"

    withdrawn = floor.withdraw(mistake)

    assert floor.withdraw(mistake) == withdrawn and withdrawn["withdrawal"]["comment"] == "the wrong file"
    now = floor.submit(right, expect=200)
    assert (now["wafers"][0]["status"], now["wafers"][0]["shipped"]) == ("ok", alone["wafers"][0]["shipped"])
    assert verdicts(now["dies"]) == verdicts(floor.all_pages("/v1/dies", lot_key="L7")) == verdicts(alone["dies"])
    rows = [{(die["die_x"], die["die_y"]): die["die_row"] for die in reply["dies"]} for reply in (now, mistake)]
    assert rows[0].items() <= rows[1].items()
    die = first(now, "screen")
    assert floor.get(f"{die_path(die)}/explanation")["score"] == pytest.approx(die["score"])
    values = floor.get(f"{path_of(now)}/values", test=right.tests[0])["values"]
    assert np.float32(values[now["dies"][0]["die_row"]]) == right.values[0, 0]
    maps = [floor.call("GET", f"{path_of(reply)}/maps/sinf", 200).text.partition("WAFER")[2] for reply in (now, alone)]
    assert maps[0] == maps[1]
    assert [one["action"] for one in floor.get("/v1/audit")["items"]].count("lot.withdraw") == 1
    assert len(floor.get(f"{path_of(now)}/dies", revision=2)["decision"]) == len(wrong)


def test_a_withdrawn_wafer_has_no_map_until_it_is_sent_again_and_its_scraps_stand(line, wafer, good, tmp_path):
    before = watch(line, tmp_path, [{"a.csv": as_csv(wafer)}])
    reply = line.post(LOTS, 200, content=as_csv(wafer))
    line.dispose(die_path(reply["dies"][good[0]]), "scrap")

    line.withdraw(reply)

    gone = watch(line, tmp_path, [{}])
    assert gone.dies == line.all_pages("/v1/dies") == [] and gone.maps["L7_01.hold.txt"].startswith("WITHDRAWN")
    assert len(gone.maps) == 1 and not line.get("/v1/lots", held=True)["items"]
    line.dispose(path_of(reply), "release", 409)
    assert line.post(f"/v1/lots/{reply['wafers'][0]['lot_id']}/close")["items"][0]["revision"] == 2
    again = line.post(LOTS, 201, content=as_csv(wafer))
    assert again["id"] != reply["id"] and line.post(LOTS, 200, content=as_csv(wafer))["id"] == again["id"]
    assert stored(line).shipped == before.shipped - 1 and not again["dies"][good[0]]["ships"]


def test_a_withdrawal_voids_a_release_that_rested_on_it_and_keeps_other_holds(line, wafer, good):
    held = without_results(with_dies(wafer, good[:1], probed(wafer, good[0], "outlier")).take(np.roll(good, 1)))
    line.submit(held)
    line.submit(probed(wafer, good[np.r_[-1, 9:270:10]]))
    retest = line.submit(probed(wafer, good[0]))
    line.dispose(die_path(retest["dies"][1]), "release")

    assert "unscored" in causes(line.withdraw(retest))

    line.dispose(path_of(retest), "release")
    assert [stored(line).of(wafer, row)["ships"] for row in good[:2]] == [False, True]


def test_only_an_engineer_of_the_product_withdraws_and_only_with_a_comment(embedded, wafers):
    route, body = f"/v1/submissions/{embedded.submit(wafers[0])['id']}/withdraw", {"comment": "no"}
    embedded.post(route, 403, json=body, headers=embedded.key("line", "submit"))
    embedded.post(route, 404, json=body, headers=embedded.key("other", "engineer", ["other"]))
    embedded.post(route, 422, json={"comment": " "})
    embedded.withdraw({"id": "nonesuch"}, 404)


def test_a_confirmed_failure_can_be_withdrawn_on_the_record_and_recorded_again(floor, wafers):
    reply = floor.submit(wafers[0])
    die, listed = die_path(first(reply, "pass")), "/v1/products/demo/failures"
    floor.post(f"{die}/failures", 201, json={"comment": "RMA 7"})
    route, body = f"{die}/failures/{floor.get(listed)['items'][0]['id']}/withdraw", {"comment": "another die"}
    assert "Withdraw that failure first" in floor.withdraw(reply, 409)["detail"]

    withdrawn = floor.post(route, json=body)

    assert floor.post(route, json=body) == withdrawn and withdrawn["failure"]["comment"] == "RMA 7"
    assert floor.get(listed)["items"] == floor.get(die)["failures"] == []
    assert floor.get(die)["withdrawn_failures"] == [withdrawn]
    assert floor.get("/v1/audit")["items"][0]["action"] == "failure.withdraw"
    floor.post(f"{die}/failures/99/withdraw", 404, json=body)
    assert floor.post(f"{die}/failures", 201, json={})["recorded"] == 1


@pytest.mark.parametrize("damage", ["flipped", "cut"])
def test_a_damaged_cache_changes_nothing(line, recipe, wafer, good, damage):
    line.submit(wafer)
    reply = line.submit(probed(wafer, good[0], "fail"))
    for path in (line.service.settings.data_dir / "cache").iterdir():
        content = path.read_bytes()
        verdict = content.rindex(wafer.passed.tobytes()) + int(np.argmin(wafer.passed))
        path.write_bytes(content[:verdict] + (b"\1" + content[verdict + 1 :] if damage == "flipped" else b""))
    line.set_recipe(**recipe, binding=["zpat"])

    assert line.post(f"{path_of(reply)}/rescore")["revision"] == 3

    assert results(stored(line).dies) == results(reply["dies"])


def test_a_damaged_file_stops_only_its_wafer_and_sending_it_again_repairs_it(line, wafer, good, tmp_path):
    whole, other = as_csv(wafer), as_csv(replace(wafer, wf_key="02"))
    reply = line.post(LOTS, 201, content=whole, params={"filename": "first.csv"})
    line.service.files.path(reply["files"][0]["sha256"]).write_bytes(other)
    reprobe = as_csv(probed(wafer, good[0], "fail"))
    assert "first.csv" in line.post(LOTS, 409, content=reprobe)["detail"]

    def rounds():
        yield {"reprobe.csv": reprobe, "other.csv": other}
        assert (tmp_path / "outbox/demo/L7_02.sinf").exists()
        [reason] = tmp_path.glob("outbox/_refused/*/reprobe.csv.reason.txt")
        assert "send it again" in reason.read_text()
        yield {"first.csv": whole}
        yield {}

    watch(line, tmp_path, rounds())

    assert line.get(die_path(reply["dies"][good[0]]))["die"]["decision"] == "fail"
    assert not list(tmp_path.glob("outbox/_refused/*/*"))


def test_a_notice_says_what_is_true(line, recipe, wafer):
    held = line.submit(without_results(replace(wafer, lot_key="two\nlines")))
    line.set_recipe(**recipe, advisory_only=True)
    trials = [
        line.submit(replace(one, wf_key=str(number))) for number, one in enumerate([wafer, without_results(wafer)])
    ]

    def notice(reply):
        return line.call("GET", f"{path_of(reply)}/maps/notice", 200).text

    assert notice(held).startswith("HOLD") and "\nLot: two lines\n" in notice(held)
    assert all(notice(trial).startswith("ADVISORY") and "HOLD" not in notice(trial) for trial in trials)
    for reply in (held, trials[0]):
        line.dispose(path_of(reply), "scrap")
        assert notice(reply).startswith("SCRAPPED") and "HOLD" not in notice(reply)


def test_stored_measurements_are_found_by_id_whatever_order_their_file_decodes_in(embedded, admin, wafers):
    reply = embedded.submit(*wafers)
    backwards = embedded.submit(*(wafer.take(np.arange(len(wafer))[::-1]) for wafer in wafers[::-1]))
    service = embedded.service
    pieces = get_state(service, admin, reply["wafers"][0]["id"]).revision.pieces
    revision = get_state(service, admin, reply["wafers"][0]["id"], 1).revision
    assert pieces[1].submission_id == backwards["id"]
    in_other_order = replace(pieces[0], submission_id="other", files=pieces[1].files)
    assert_same(service.measurements.merged(replace(revision, pieces=(in_other_order,))), wafers[0])
