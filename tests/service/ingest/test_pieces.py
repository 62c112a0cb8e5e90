"""What a wafer costs when it comes in many pieces, and what stays on record of each."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from tests.service.floor import LOTS, as_file, die_path, first
from waferscreen.operations.dossier import DieAddress, export_dossier
from waferscreen_model.simulate import Fab


def in_pieces(wafer, count):
    return [wafer.take(np.arange(start, len(wafer), count)) for start in range(count)]


def stored_bytes(floor):
    """Of the database, the files and the cache."""
    with floor.service.database.engine.connect() as connection:
        connection.connection.driver_connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return sum(path.stat().st_size for path in floor.service.settings.data_dir.rglob("*") if path.is_file())


def post(floor, wafer):
    return floor.post(LOTS, 201, content=as_file([wafer], ".csv"))


def test_80_pieces_take_little_more_room_than_one_post(embedded):
    [wafer] = Fab(tests=40, dies=2000, seed=0).lot("L1", wafers=1).wafers
    empty = stored_bytes(embedded)
    post(embedded, replace(wafer, lot_key="whole"))
    whole_bytes = stored_bytes(embedded) - empty

    for piece in in_pieces(wafer, 80):
        post(embedded, piece)

    assert stored_bytes(embedded) - empty - whole_bytes < 3 * whole_bytes


def test_the_last_piece_opens_none_of_the_earlier_files(embedded, wafers):
    *earlier, last = in_pieces(wafers[0], 4)
    for reply in [post(embedded, piece) for piece in earlier]:
        embedded.service.files.delete(reply["files"][0]["sha256"])
    assert len(post(embedded, last)["dies"]) == len(wafers[0])


def test_every_revision_reads_as_it_was_answered_though_its_table_was_dropped(floor, admin, wafers, tmp_path):
    replies = [(floor.submit(piece), datetime.now(UTC)) for piece in in_pieces(wafers[0], 7)]

    for number, (reply, _) in enumerate(replies, 1):
        columns = floor.get(f"/v1/wafers/{reply['wafers'][0]['id']}/dies", revision=number)
        assert [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)] == reply["dies"]
    (reply, then), history = replies[4], floor.get(die_path(first(replies[0][0], "pass")))["history"]
    assert [one["score"] is None for one in history] == [False] * 4 + [True] * 2 + [False]
    die = first(reply, "screen")
    dossier = export_dossier(floor.service, admin, DieAddress(die["wafer_id"], die["die_row"]), then, tmp_path / "out")
    assert dossier.reproduced.matches and dossier.die["score"] == die["score"]
