import io

from tests.service.readers.stdf_files import varied
from tests.service.readers.table_files import assert_same
from waferscreen.readers.reading import read
from waferscreen.store.measurements import dump, load


def test_a_cached_wafer_loses_nothing(tmp_path):
    (tmp_path / "lot").write_bytes(varied())
    for wafer in read([tmp_path]):
        stream = io.BytesIO()
        dump(wafer, stream)
        loaded = load(io.BytesIO(stream.getvalue()))
        assert_same(loaded, wafer)
        assert (loaded.setup, repr(loaded.specs)) == (wafer.setup, repr(wafer.specs))
