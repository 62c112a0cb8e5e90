import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from waferscreen_model.compiled import fast_log


@given(st.floats(2.0**-120, 2.0**127, width=32))
def test_the_fast_logarithm_has_float32_precision(value):
    assert fast_log(np.float32(value)) == pytest.approx(np.log(value), rel=1e-6, abs=1e-7)
