import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from waferscreen_model.compiled import fast_log, kernel


@given(st.floats(2.0**-120, 2.0**127, width=32))
def test_the_fast_logarithm_has_float32_precision(value):
    assert fast_log(np.float32(value)) == pytest.approx(np.log(value), rel=1e-6, abs=1e-7)


def test_a_loop_that_has_nowhere_to_be_cached_still_runs():
    # Numba finds no cache folder for a function without a file, just as on a read-only disk.
    assert kernel(eval("lambda value: value + 1"))(1) == 2
