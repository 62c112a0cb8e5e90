import gzip
import hashlib
import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq

from tests.service.floor import LOTS, as_file, as_json, first, packaged, retested, verdicts
from waferscreen_model.wafer import Setup


def thirds(wafer):
    return [wafer.take(rows) for rows in np.array_split(np.arange(len(wafer)), 3)]


def of_another_program(wafer):
    return replace(wafer, tests=tuple(f"other_{index}" for index in range(len(wafer.tests))), specs={})


def test_every_die_gets_a_result_and_comes_back_from_the_store(floor, wafers):
    reply = floor.submit(*wafers)

    assert len(reply["dies"]) == sum(map(len, wafers))
    assert sum(die["decision"] == "fail" for die in reply["dies"]) == sum((~wafer.passed).sum() for wafer in wafers)
    assert [wafer["status"] for wafer in reply["wafers"]] == ["ok"] * 3
    screened = [die for die in reply["dies"] if die["decision"] == "screen"]
    assert screened
    assert all(die["score"] > reply["threshold"] and die["top_tests"] and die["reason"] for die in screened)
    assert verdicts(floor.all_pages("/v1/dies")) == verdicts(reply["dies"])


def test_a_repeat_is_stored_once_even_if_compressed_again(floor, wafers):
    body = as_file(wafers[:1], ".csv")
    stored = floor.post(LOTS, 201, content=body)

    for again in (body, gzip.compress(body, mtime=1), gzip.compress(body, mtime=2)):
        assert floor.post(LOTS, 200, content=again) == stored
    with floor.service.files.fetch(hashlib.sha256(body).hexdigest()) as kept:
        assert kept.read_bytes() == body


def test_decisions_do_not_depend_on_row_order_or_on_other_wafers(floor, wafers):
    together = verdicts(floor.submit(*wafers)["dies"])
    shuffled = wafers[1].take(np.random.default_rng(0).permutation(len(wafers[1])))

    alone = verdicts(floor.submit(replace(shuffled, lot_key="other"))["dies"])

    assert alone.items() <= together.items()


def test_every_format_gives_the_same_decisions(embedded, wafers):
    bodies = [
        as_file([replace(wafers[0], lot_key="A")]),
        as_file([replace(wafers[0], lot_key="B")], ".csv"),
        as_json(wafers[0]),
    ]
    results = [verdicts(embedded.post(LOTS, 201, content=body)["dies"]) for body in bodies]
    assert results[0] == results[1] == results[2]


def test_pieces_in_any_order_end_as_the_whole_wafer_does(floor, wafers):
    whole = verdicts(floor.submit(wafers[0])["dies"])
    for order in ("012", "201", "120"):
        pieces = thirds(replace(wafers[0], lot_key=order))
        *_, reply = [floor.submit(pieces[int(index)]) for index in order]
        assert reply["wafers"][0]["revision"] == 3
        assert verdicts(reply["dies"]) == verdicts(floor.all_pages("/v1/dies", lot_key=order)) == whole
        assert not any(die["screened_before"] for die in reply["dies"])


def test_pieces_and_duplicates_sent_at_once_lose_nothing(floor, wafers):
    whole = verdicts(floor.submit(replace(wafers[0], lot_key="whole"))["dies"])
    bodies = [as_file([piece]) for piece in thirds(wafers[0])] * 3

    with ThreadPoolExecutor(9) as pool:
        statuses = list(pool.map(lambda body: floor.client.post(LOTS, content=body).status_code, bodies))

    assert sorted(statuses) == [200] * 6 + [201] * 3
    stored = floor.all_pages("/v1/dies", lot_key="L7")
    assert verdicts(stored) == whole
    assert {die["revision"] for die in stored} == {3}


def test_several_files_as_multipart_are_one_submission(embedded, wafers):
    files = [
        ("file", (f"../part {index}.csv", as_file([piece], ".csv"))) for index, piece in enumerate(thirds(wafers[0]))
    ]
    reply = embedded.post(LOTS, 201, files=files)
    assert [file["name"] for file in reply["files"]] == ["part 0.csv", "part 1.csv", "part 2.csv"]
    assert (len(reply["dies"]), reply["wafers"][0]["revision"]) == (len(wafers[0]), 1)


def test_a_reprobe_lists_the_decisions_that_changed_and_keeps_the_old_ones(floor, wafers):
    before = floor.submit(wafers[0])
    good, bad = first(before, "pass"), max(before["dies"], key=lambda die: die["score"] or 0)

    wafer = floor.submit(retested(wafers[0], good["die_row"], like=bad["die_row"]))["wafers"][0]

    assert {name: good[name] for name in ("die_row", "die_x", "die_y", "part_id")} | {
        "previous": "pass",
        "decision": "screen",
    } in wafer["changed"]
    old = floor.get(f"/v1/wafers/{wafer['id']}/dies", revision=1)
    assert old["decision"] == [die["decision"] for die in before["dies"]]


def test_an_old_file_that_arrives_late_does_not_win(embedded, wafers):
    wafer = replace(wafers[0], tested_at=np.full(len(wafers[0]), 1.7e9))
    before = embedded.submit(wafer)
    late = retested(wafer, first(before, "pass")["die_row"], like=first(before, "screen")["die_row"])
    assert verdicts(embedded.submit(replace(late, tested_at=np.array([1.6e9])))["dies"]) == verdicts(before["dies"])


def test_a_piece_from_another_insertion_or_program_is_refused(embedded, wafers):
    hot, cold, _ = thirds(wafers[0])
    embedded.submit(replace(hot, setup=replace(hot.setup, temperature=hot.setup.temperature or "125")))
    assert "temperature" in embedded.submit(replace(cold, setup=Setup(temperature="-40")), expect=422)["detail"]
    assert "test program" in embedded.submit(of_another_program(cold), expect=422)["detail"]


def test_unrelated_parts_never_merge(floor, wafers):
    for wafer in wafers[:2]:
        floor.submit(packaged(wafer))
        floor.submit(replace(wafer, lot_key="", wf_key=""))
    assert len(floor.all_pages("/v1/dies")) == 2 * (len(wafers[0]) + len(wafers[1]))
    assert len({wafer["file_stem"] for wafer in floor.get("/v1/wafers")["items"]}) == 3


def test_parts_merge_by_id_where_the_recipe_declares_it_unique(embedded, wafers):
    embedded.set_recipe(unique_part_ids=True)
    embedded.submit(packaged(wafers[0]))
    assert len(embedded.submit(packaged(wafers[1]))["dies"]) == len(wafers[0])


def test_accept_gets_the_rows_as_csv_or_parquet(embedded, wafers):
    decisions = [die["decision"] for die in embedded.submit(wafers[0])["dies"]]
    for accept, parse in (
        ("application/json;q=0.5, text/csv", pyarrow.csv.read_csv),
        ("application/vnd.apache.parquet", pq.read_table),
    ):
        reply = embedded.call("POST", LOTS, 200, content=as_file(wafers[:1]), headers={"Accept": accept})
        assert parse(io.BytesIO(reply.content))["decision"].to_pylist() == decisions


def test_bad_input_is_refused_with_its_cause_and_nothing_is_stored(floor, wafers):
    good = as_file(wafers[:1], ".csv")
    lines = good.splitlines()
    lines[9] = lines[9].rpartition(b",")[0] + b",oops"
    cut_multipart = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.csv"\r\n\r\n' + good
    kept = set(floor.service.files.root.rglob("*"))

    for options, cause in (
        ({"content": b""}, "empty"),
        ({"content": b"\n".join(lines)}, "oops"),
        ({"content": as_file(wafers)[:-100], "params": {"filename": "cut.parquet"}}, "cut.parquet"),
        ({"files": [("file", good), ("file", as_file([of_another_program(wafers[1])]))]}, "tests"),
        ({"content": as_file([replace(wafers[0], lot_key="L\0 7")])}, "NUL"),
        ({"content": cut_multipart, "headers": {"Content-Type": "multipart/form-data; boundary=b"}}, "cut short"),
    ):
        detail = floor.post(LOTS, 422, **options)["detail"]
        assert cause in detail
        assert str(floor.service.settings.data_dir) not in detail

    assert "nonesuch" in floor.post("/v1/products/nonesuch/lots", 404, content=good)["detail"]
    assert floor.get("/v1/lots")["items"] == floor.get("/v1/dies")["items"] == []
    assert set(floor.service.files.root.rglob("*")) == kept
    assert not any((floor.service.settings.data_dir / "spool").iterdir())


def test_the_reply_counts_the_rows_that_were_merged_as_retests(embedded, wafers):
    again = [retested(wafers[0], row, like=row + 1) for row in (3, 9)]
    assert [wafer["retests"] for wafer in embedded.submit(wafers[0], *again, wafers[1])["wafers"]] == [2, 0]
