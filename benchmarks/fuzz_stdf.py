"""Coverage-guided fuzzing of the STDF reader: `python -m benchmarks.fuzz_stdf -max_total_time=600`.

The kernels run as plain Python, so that atheris sees their branches and a read out of bounds raises. Anything but an
InputError is a finding, and so is an input that takes ten seconds. Arguments go to libFuzzer.
"""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

from tests.service.readers.stdf_files import Stdf, varied


def seeds() -> list[bytes]:
    shared_number = Stdf().pir().ptr(1, 1).ptr(1, 2, "a").ptr(1, 3, "b").mpr(1, [1, 2, 3], "c", pins=[4, 4, 5]).prr()
    return [varied("<"), varied(">"), shared_number.closed()]


def main() -> None:
    os.environ["NUMBA_DISABLE_JIT"] = "1"
    with atheris.instrument_imports(include=["waferscreen"]):
        from waferscreen.readers.options import Limits, ReadOptions
        from waferscreen.readers.stdf.reader import read_stdf
        from waferscreen_model.errors import InputError

    # Low limits, so that small inputs reach the end of every table.
    options = ReadOptions(unique_part_ids=True, limits=Limits(dies=50, tests=12, wafers=8))

    def read(data: bytes) -> None:
        # The hashes overflow by design.
        with suppress(InputError), np.errstate(over="ignore"):
            for wafer in read_stdf(np.frombuffer(data, dtype=np.uint8), options):
                assert wafer.values.shape == (len(wafer.die_x), len(set(wafer.tests)))
                assert not np.isinf(wafer.values).any()

    with tempfile.TemporaryDirectory() as corpus:
        for index, seed in enumerate(seeds()):
            Path(corpus, str(index)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, "-timeout=10", "-max_len=2048", *sys.argv[1:]], read)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
