import bz2
import gzip
import io
import zipfile
from itertools import permutations

import numpy as np
import pytest

from tests.service.readers.stdf_files import Stdf, varied
from tests.service.readers.table_files import arrow, assert_same, by_position, json_lot, parquet
from waferscreen.outputs.tables import write_die_table
from waferscreen.readers.containers import Upload
from waferscreen.readers.options import Limits, ReadOptions
from waferscreen.readers.reading import estimate_bytes, read, warm_up
from waferscreen_model.errors import InputError, LimitError

TABLE = b"lot,wafer,x,y,a,b\nL,1,1,1,5,6\nL,2,1,1,7,8\n"


def zipped(**members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


WRAPPERS = [gzip.compress, bz2.compress, lambda data: zipped(a=data), lambda data: zipped(a=gzip.compress(data))]


@pytest.fixture
def wafer(wafers_in):
    """With gaps, failed and aborted parts, and floats of every size."""
    bits = np.random.default_rng(0).integers(0, 2**32, (60, 20), dtype=np.uint32)
    file = Stdf(started=1_700_000_000).wcr().wir("01")
    for x, values in enumerate(bits.view(np.float32).tolist()):
        file.die(x - 5, 3, values[: 20 - x % 3], flags=(0, 8, 4, 0)[x % 4], site=x % 2, part_id=f"0{x}")
    return wafers_in(file.closed())[0]


def test_wafer_is_the_same_to_the_bit_in_every_format(wafers_in, wafer, tmp_path):
    assert_same(*wafers_in(json_lot(wafer)), wafer)
    for name in ("dies.csv", "dies.parquet"):
        write_die_table([wafer], tmp_path / name)
        assert_same(*read([tmp_path / name]), wafer)
    assert read([tmp_path / "dies.parquet"])[0].setup == wafer.setup


def test_wafer_in_three_pieces_is_the_same_in_any_order(wafers_in, wafer):
    for pieces in permutations(json_lot(wafer.take(rows)) for rows in np.array_split(np.arange(len(wafer)), 3)):
        assert by_position(*wafers_in(*pieces)) == by_position(wafer)


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("content", [TABLE, varied(), parquet({"a": [1.0]})], ids=["csv", "stdf", "parquet"])
def test_compressed_file_reads_as_the_plain_one_and_a_cut_one_is_refused(wafers_in, wrap, content):
    for unwrapped, plain in zip(wafers_in(wrap(content)), wafers_in(content), strict=True):
        assert_same(unwrapped, plain)
    with pytest.raises(InputError, match="cut short"):
        wafers_in(wrap(content)[:-6])


def test_refusal_names_the_member_and_not_the_spool(tmp_path):
    (tmp_path / "0").write_bytes(zipped(**{"good.csv": TABLE, "__MACOSX/._a": b"\0", "bad.csv": b"a\n1\nopen\n"}))
    with pytest.raises(InputError, match=r"^lot\.zip/bad\.csv: line 3"):
        read([Upload(tmp_path / "0", "lot.zip")])


def test_folder_is_read_at_any_depth_without_its_clutter(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/a.csv").write_bytes(TABLE)
    (tmp_path / ".DS_Store").write_bytes(b"\0\1")
    assert [(wafer.lot_key, wafer.wf_key) for wafer in read([tmp_path])] == [("L", "1"), ("L", "2")]


def test_lot_past_its_memory_decodes_files_again(tmp_path):
    for index in range(3):
        (tmp_path / f"{index}.csv").write_text(f"lot,wafer,x,y,a\nL,{index % 2},{index},1,{index}\n")
    lazy = read([tmp_path], memory_bytes=0)
    for first, second in zip(lazy, read([tmp_path]), strict=True):
        assert_same(first, second)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"\x89PNG\0\0", "not a known format"), (zipped(), "holds no files"),
     (gzip.compress(gzip.compress(gzip.compress(TABLE))), "too many times")],
    ids=["empty", "picture", "empty zip", "nested"],
)  # fmt: skip
def test_file_of_no_known_format_is_refused(wafers_in, content, cause):
    with pytest.raises(InputError, match=cause):
        wafers_in(content)


@pytest.mark.parametrize("limit", ["dies", "tests", "cells", "wafers"])
@pytest.mark.parametrize("kind", ["csv", "parquet", "arrow", "stdf", "json"])
def test_every_format_is_held_to_the_limits(wafers_in, kind, limit):
    columns = {"wafer": [1, 2], "a": [1, 2], "b": [1, 2]}
    content = {
        "csv": TABLE,
        "parquet": parquet(columns),
        "arrow": arrow(columns),
        "stdf": Stdf().wir("1").die(0, 0, [1, 2]).wrr().wir("2").die(0, 0, [1, 2]).closed(),
        "json": '{"tests": ["a", "b"], "wafers": [{"wf_key": 1, "dies": [{"values": [1, 2]}]}, '
        '{"wf_key": 2, "dies": [{"values": [1, 2]}]}]}',
    }[kind]
    assert len(wafers_in(content, limits=Limits(dies=5, tests=5, cells=64, wafers=2))) == 2
    with pytest.raises(LimitError):
        wafers_in(content, limits=Limits(**{limit: 1}))


def test_limits_hold_for_all_the_files_together(wafers_in):
    with pytest.raises(LimitError, match="3 dies"):
        wafers_in(TABLE, TABLE, limits=Limits(dies=3))
    with pytest.raises(LimitError, match="1 files in a zip"):
        wafers_in(zipped(a=TABLE, b=TABLE), limits=Limits(zip_members=1))


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_highly_compressed_file_is_refused_while_it_is_estimated(tmp_path, wrap):
    (tmp_path / "bomb").write_bytes(wrap(b"a,b\n" + b"1,2\n" * 100_000))
    with pytest.raises(LimitError, match="bytes of csv"):
        estimate_bytes([tmp_path / "bomb"], ReadOptions(limits=Limits(text_bytes=100_000)))


def test_warming_up_needs_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    warm_up()
    assert not list(tmp_path.iterdir())
