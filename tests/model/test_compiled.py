import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import waferscreen_model
from waferscreen_model.compiled import fast_log, kernel


@given(st.floats(2.0**-120, 2.0**127, width=32))
def test_the_fast_logarithm_has_float32_precision(value):
    assert fast_log(np.float32(value)) == pytest.approx(np.log(value), rel=1e-6, abs=1e-7)


def test_a_loop_that_has_nowhere_to_be_cached_still_runs():
    # Numba finds no cache folder for a function without a file, just as on a read-only disk.
    assert kernel(eval("lambda value: value + 1"))(1) == 2


def test_an_upgrade_of_a_loop_reaches_its_cached_caller_in_another_file(tmp_path):
    package = tmp_path / "waferscreen_model"
    package.mkdir()
    for name in ("__init__.py", "compiled.py"):
        shutil.copy(Path(waferscreen_model.__file__).with_name(name), package)
    head = "from waferscreen_model.compiled import kernel\n"
    caller = "from waferscreen_model.inner import inner\n@kernel\ndef outer(): return inner()\nprint(outer())"
    (package / "outer.py").write_text(head + caller)
    for answer in ("1", "22"):
        (package / "inner.py").write_text(f"{head}@kernel\ndef inner(): return {answer}")
        line = [sys.executable, "-m", "waferscreen_model.outer"]
        assert subprocess.check_output(line, cwd=tmp_path, text=True).strip() == answer
