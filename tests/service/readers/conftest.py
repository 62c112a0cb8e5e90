import pytest

from waferscreen.readers.options import ReadOptions
from waferscreen.readers.reading import read


@pytest.fixture
def wafers_in(tmp_path):
    """Reads each argument, text or bytes, as a file whose name tells nothing of its format."""

    def wafers(*contents, **options):
        paths = [tmp_path / f"file{index}" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read(paths, ReadOptions(**options)))

    return wafers
