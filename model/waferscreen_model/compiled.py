"""The one way in which loops are compiled."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., object])

# Everything but "no NaN" and "no infinity": NaN marks a missing result.
_REORDER = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: _Function) -> _Function:
    """Compile to machine code that is cached on disk and runs without the GIL, so wafers can share the cores."""
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def vector_kernel(function: _Function) -> _Function:
    """Like `kernel`, but sums may be reordered so that they use SIMD."""
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=_REORDER)(function))
