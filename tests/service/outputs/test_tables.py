import csv
import io
import re

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.service.readers.table_files import assert_same
from waferscreen.outputs.files import file_stem, replacing
from waferscreen.outputs.tables import write_csv, write_die_table
from waferscreen.readers.reading import read
from waferscreen_model.wafer import Wafer


def test_text_never_starts_a_formula_and_negative_numbers_stay_numbers():
    stream = io.BytesIO()
    write_csv(pa.table({"=h": ["=1+1", "@a", "-2"], "n": [-1.5, -2, 3], "list": [["+a", "=b"], [], ["c"]]}), stream)
    assert list(csv.reader(io.StringIO(stream.getvalue().decode()))) == [
        ["'=h", "n", "list"],
        ["'=1+1", "-1.5", "'+a;'=b"],
        ["'@a", "-2", ""],
        ["'-2", "3", "c"],
    ]


@given(st.text("=+-@';,\"\n\t aé1", min_size=1, max_size=8).filter(lambda text: text == text.strip()))
def test_any_name_survives_csv(tmp_path_factory, name):
    wafer = Wafer.of([[-1.5]], [name], lot_key=name, wf_key=name, part_id=name, die_x=-1, die_y=2, passed=True)
    path = tmp_path_factory.getbasetemp() / "names.csv"
    write_die_table([wafer], path)
    assert_same(*read([path]), wafer)


def test_file_stems_are_safe_and_distinct():
    keys = [("A", "B_C"), ("A_B", "C"), ("../..", "/etc"), ("", ""), ("a b", "1"), ("a/b", "1"), ("x" * 300, "-rf")]
    stems = {file_stem(*pair) for pair in keys}
    assert len(stems) == len(keys) and all(re.fullmatch(r"\w[\w.-]{0,150}", stem) for stem in stems)
    assert file_stem("840138.000", "Q4-18") == "840138.000_Q4-18"


def test_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "map"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), replacing(path) as stream:
        stream.write(b"half")
        raise OSError("full")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
