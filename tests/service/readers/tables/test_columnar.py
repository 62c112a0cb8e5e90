import tracemalloc
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.service.readers.table_files import arrow, parquet, rows
from waferscreen.readers.containers import CutShortError
from waferscreen.readers.options import Limits
from waferscreen.readers.reading import estimate_bytes, read
from waferscreen_model.errors import InputError, LimitError

WRITERS = {
    "parquet": parquet,
    "parquet in row groups": partial(parquet, row_group_size=2),
    "arrow file": arrow,
    "compressed arrow in batches": partial(arrow, compression="zstd", batch=2),
    "arrow stream": partial(arrow, writer=pa.ipc.new_stream, compression="lz4"),
}
NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)
TABLE = {
    "nested": [{"a": 1, "b": 2}] * 3,
    "lot_key": pa.array(["A"] * 3).dictionary_encode(),
    "wf_key": [1, 2, 1],
    "die_x": [1.0, 1.0, -3.0],
    "die_y": pa.array([0, 0, 0], pa.int8()),
    "tested_at": pa.array([NOON] * 3, pa.timestamp("ns")),
    "passed": [True, True, False],
    "f.32": pa.array([0.5, None, 1.5], pa.float32()),
    "f64": [0.1, 0.2, float("nan")],
    "count": [1, None, 2**60],
    "decimal": [Decimal("0.25")] * 3,
    "as text": ["1.5", "", "2"],
    "empty": [None] * 3,
    "note": ["x", "y", None],
    "flag": [True] * 3,
    "__index_level_0__": [0, 1, 2],
}


@pytest.fixture(params=WRITERS.values(), ids=WRITERS)
def write(request):
    return request.param


def test_numbers_of_any_type_are_tests_and_wafers_may_interleave(wafers_in, write):
    first, second = wafers_in(write(TABLE))
    assert first.tests == ("f.32", "f64", "count", "decimal", "as text", "empty")
    assert rows(first) == [[0.5, 0.1, 1, 0.25, 1.5, None], [1.5, None, 1.1529215e18, 0.25, 2, None]]
    assert rows(second) == [[None, 0.2, None, 0.25, None, None]]
    assert (first.wf_key, first.die_x.tolist(), first.passed.tolist()) == ("1", [1, -3], [True, False])
    assert first.tested_at[0] == NOON.timestamp() and first.values.flags.f_contiguous


def test_cut_file_is_refused(wafers_in, write):
    with pytest.raises(CutShortError):
        wafers_in(write(TABLE)[:-8])


def test_text_among_numbers_is_refused_with_its_row(wafers_in, write):
    with pytest.raises(InputError, match="row 2, column 'a': 'open'"):
        wafers_in(write({"a": ["1", "open", "3"]}))


def test_highly_compressed_file_is_refused_by_its_decoded_size(wafers_in):
    zeros = {"a": np.zeros(1_000_000)}
    for data in (arrow(zeros, compression="zstd"), parquet(zeros, compression="zstd", use_dictionary=False)):
        assert len(data) < 100_000
        with pytest.raises(LimitError, match="decompressed"):
            wafers_in(data, limits=Limits(binary_bytes=1_000_000))


def test_one_row_group_of_doubles_needs_little_more_than_the_matrix(tmp_path):
    values = np.random.default_rng(0).normal(size=4000)
    path = tmp_path / "lot"
    path.write_bytes(parquet({"wf_key": np.arange(4000) % 5} | {f"t{test}": values for test in range(1000)}))
    read([path])
    tracemalloc.start()
    lot = read([path])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1.25 * 4 * 4000 * 1000 < estimate_bytes([path])
    assert (lot[3].values == values[3::5, None].astype(np.float32)).all()


@given(st.sampled_from(sorted(WRITERS)), st.floats(0, 0.999), st.integers(0, 255))
def test_damaged_file_is_refused_or_gives_sound_wafers(tmp_path_factory, writer, place, byte):
    data = bytearray(WRITERS[writer](TABLE))
    data[int(place * len(data))] = byte
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data)
    with suppress(InputError):
        assert all(wafer.values.shape == (len(wafer.die_x), len(wafer.tests)) for wafer in read([path]))
