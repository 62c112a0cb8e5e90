import json
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow.csv
import pytest
import sqlalchemy as sa

from tests.service.floor import die_path, first
from waferscreen.errors import ConflictError, DamagedError, NotFoundError
from waferscreen.operations.dossier import DieAddress, export_dossier
from waferscreen.store.history import load_revision
from waferscreen.store.result_tables import encode_table
from waferscreen.store.tables import result_tables
from waferscreen_model.errors import InputError


def by_id(die):
    return "--id", f"{die['wafer_id']}:{die['die_row']}"


def test_what_happened_later_is_left_out(floor, admin, wafers, tmp_path):
    before = datetime.now(UTC)
    die = first(floor.submit(wafers[0]), "pass")
    stored, then = DieAddress(die["wafer_id"], die["die_row"]), datetime.now(UTC)
    floor.dispose(die_path(die), "scrap")
    floor.post(f"{die_path(die)}/failures", 201, json={})
    early = export_dossier(floor.service, admin, stored, then, tmp_path / "early")
    late = export_dossier(floor.service, admin, stored, datetime.now(UTC), tmp_path / "late")
    assert (early.die["ships"], len(early.dispositions), len(early.failures)) == (True, 0, 0)
    assert (late.die["ships"], len(late.dispositions), len(late.failures)) == (False, 1, 1)
    with pytest.raises(NotFoundError, match="had not arrived"):
        export_dossier(floor.service, admin, stored, before, tmp_path / "never")


def test_a_date_includes_its_day_and_the_dies_measurements_are_exported(embedded, command, wafers, tmp_path):
    die, out = first(embedded.submit(wafers[0]), "screen"), tmp_path / "dossier"
    assert "Reproduced" in command("audit", *by_id(die), "--as-of", datetime.now(UTC).date(), "--out", out)
    measured = pyarrow.csv.read_csv(out / "measurements.csv")
    assert measured["value"].to_pylist() == pytest.approx(wafers[0].values[die["die_row"]].tolist())
    with pytest.raises(InputError, match="not empty"):
        command("audit", *by_id(die), "--out", out)


def test_coordinates_that_fit_several_dies_are_refused(embedded, command, wafers, tmp_path):
    die = embedded.submit(wafers[0], replace(wafers[0], wf_key="twin"))["dies"][0]
    with pytest.raises(InputError, match=r"Several dies fit.*twin"):
        command("audit", f"--die={die['die_x']},{die['die_y']}", "--out", tmp_path / "dossier")


def test_a_damaged_input_is_noticed_though_it_is_cached(embedded, command, wafers, tmp_path):
    reply = embedded.submit(wafers[0])
    die = first(reply, "screen")
    embedded.get(f"{die_path(die)}/explanation")
    embedded.service.files.path(reply["files"][0]["sha256"]).write_bytes(b"rot")
    with pytest.raises(DamagedError, match="damaged"):
        command("audit", *by_id(die), "--out", tmp_path / "audits/dossier")
    assert not any((tmp_path / "audits").iterdir())


def test_a_record_that_the_inputs_do_not_bear_out_fails_the_audit(embedded, command, wafers, tmp_path):
    die = first(embedded.submit(wafers[0]), "screen")
    with embedded.service.database.writing() as connection:
        results = load_revision(connection, die["wafer_id"]).results
        altered = results.drop_columns("decision").append_column("decision", [["pass"] * len(results)])
        connection.execute(sa.text("DROP TRIGGER result_tables_append_only"))
        connection.execute(result_tables.update().values(results=encode_table(altered)))
    with pytest.raises(ConflictError, match="NOT reproduced: `screen`"):
        command("audit", *by_id(die), "--out", tmp_path / "dossier")
    assert json.loads((tmp_path / "dossier/dossier.json").read_text())["reproduced"]["matches"] is False
