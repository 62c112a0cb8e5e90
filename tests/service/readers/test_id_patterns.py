import pytest

from tests.service.floor import LOTS, as_file
from tests.service.readers.stdf_files import Stdf
from tests.service.readers.table_files import rows
from waferscreen.readers.options import ReadOptions
from waferscreen.readers.reading import read
from waferscreen_model.errors import InputError


def test_a_reprobe_whose_lot_has_another_timestamp_joins_its_wafer(wafers_in):
    first = Stdf(lot="K7-03_20260101").wir("1").die(4, 5, [1], flags=8).closed()
    again = Stdf(lot="K7-03_20260102").wir("2").die(4, 5, [2]).closed()
    (wafer,) = wafers_in(first, again, id_patterns={"lot": r"(?P<lot>\w+)-(?P<wafer>\d+)_"})
    assert (wafer.lot_key, wafer.wf_key, rows(wafer)) == ("K7", "03", [[2]])


def test_the_files_name_gives_the_ids_and_its_folder_does_not(tmp_path):
    (path := tmp_path / "A_1_" / "K7_03_cp1.csv").parent.mkdir()
    path.write_text("x,y,a\n1,2,3\n")
    (wafer,) = read([path], ReadOptions(id_patterns={"file": r"^(?P<lot>[^_]+)_(?P<wafer>\d+)_"}))
    assert (wafer.lot_key, wafer.wf_key) == ("K7", "03")


@pytest.mark.parametrize(
    ("patterns", "cause"),
    [
        ({"lot": r"(?P<lot>\w+)_"}, "file0: the lot name 'K7' does not fit"),
        ({"lot": r"(\w+)"}, "must mark its ids"),
        ({"lot": "("}, "not a regular expression"),
        ({"batch": "(?P<lot>.)"}, "applies to lot, wafer, file"),
    ],
)
def test_a_pattern_that_gives_no_id_is_refused(wafers_in, patterns, cause):
    with pytest.raises(InputError, match=cause):
        wafers_in("lot,a\nK7,1\n", id_patterns=patterns)


def test_a_stored_file_keeps_the_pattern_and_the_name_that_it_was_read_with(embedded, wafers):
    embedded.call("PUT", "/v1/products/demo/recipe", 422, json={"id_patterns": {"file": "("}})
    embedded.set_recipe(id_patterns={"file": r"(?P<lot>\w+)-(?P<wafer>\d+)"})
    content = as_file(wafers[:1])
    first, second = (embedded.post(LOTS, 201, files=[("file", (name, content))]) for name in ("K7-03.pq", "K7-04.pq"))
    embedded.set_recipe(target_yield=0.9)
    rescored = embedded.post(f"/v1/wafers/{first['wafers'][0]['id']}/rescore")
    assert [(one["lot_key"], one["wf_key"]) for one in (rescored, *second["wafers"])] == [("K7", "03"), ("K7", "04")]
