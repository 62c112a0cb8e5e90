"""The input formats. To add one, write its reader and give it an entry here."""

import numpy as np

from waferscreen.readers.containers import Format
from waferscreen.readers.json_lot import read_json
from waferscreen.readers.stdf.reader import read_stdf
from waferscreen.readers.tables.columnar import estimate_columnar, read_columnar
from waferscreen.readers.tables.delimited import estimate_delimited, read_delimited
from waferscreen.readers.tables.workbook import estimate_workbook, read_workbook
from waferscreen.readers.text import as_utf8

# The first signature that matches decides, so CSV comes last. STDF's and JSON's estimates fit the densest real files.
FORMATS = {
    "stdf": Format(
        "STDF V4",
        "stdf_bytes",
        lambda body, options: read_stdf(np.fromfile(body.path, dtype=np.uint8), options),
        lambda body, _: 3 * body.size,
        rb"(\x00\x02|\x02\x00)\x00\x0a",
    ),
    "parquet": Format("Parquet", "binary_bytes", read_columnar, estimate_columnar, rb"PAR1\x15"),
    "arrow": Format("Arrow", "binary_bytes", read_columnar, estimate_columnar, rb"ARROW1\0|\xff{4}"),
    "xlsx": Format("xlsx", "workbook_bytes", read_workbook, estimate_workbook, zip_member="xl/workbook.xml"),
    "json": Format(
        "JSON",
        "text_bytes",
        lambda body, options: read_json(as_utf8(body.path.read_bytes()), options),
        lambda body, _: 5 * body.size,
        # A bracket alone may open a section of a tester's preamble. NULs are the other halves of UTF-16.
        rb'(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\x00]*(\{|//.*\s*\{|```.*\s*\{|\[[\s\x00]*[\[{\]"])',
    ),
    "csv": Format(
        "CSV",
        "text_bytes",
        lambda body, options: read_delimited(as_utf8(body.path.read_bytes()), options),
        estimate_delimited,
        rb"\xff\xfe|\xfe\xff|[^\x00]*\Z",  # UTF-16, or any other text
    ),
}
