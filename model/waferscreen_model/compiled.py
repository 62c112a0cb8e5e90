"""The one way in which loops are compiled."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar, cast

import numba
import numpy as np

_Function = TypeVar("_Function", bound=Callable[..., object])

# Everything but "no NaN" and "no infinity": NaN marks a missing result.
_REORDER = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: _Function) -> _Function:
    """Compile to machine code that is cached on disk and runs without the GIL, so wafers can share the cores.

    Write plain loops: a slice assignment or an array expression adds up to three seconds to the first start.
    And index the rows of a matrix: those of `for row in matrix` get no SIMD.
    """
    return _compiled(function, fastmath=False)


def vector_kernel(function: _Function) -> _Function:
    """Like `kernel`, but sums may be reordered so that they use SIMD."""
    return _compiled(function, fastmath=_REORDER)


def _compiled(function: _Function, fastmath: set[str] | bool) -> _Function:
    function.__qualname__ += f"_{_kernel_sources()}"  # the cache's files are named after it
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, fastmath=fastmath)(function)
    if not numba.config.DISABLE_JIT:
        with suppress(RuntimeError):  # With no folder to write to, each start compiles anew.
            compiled.enable_caching()
    return cast(_Function, compiled)


@cache
def _kernel_sources() -> str:
    """A checksum. Numba looks only at a kernel's own file, and after an upgrade would run old copies of its callees."""
    sources = map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))
    return f"{zlib.crc32(b''.join(source for source in sources if b'kernel' in source)):08x}"


@kernel
def result_bits(result: np.float32) -> np.uint32:
    """For hashing. A gap and -0.0, which text formats do not tell from 0.0, are 0. Stored checksums rest on this."""
    return np.float32(result + np.float32(0) if result == result else 0).view(np.uint32)


@vector_kernel
def fast_log(value: np.float32) -> np.float32:
    """Natural logarithm of a positive number, to float32 precision. Unlike libm's, it lets a loop use SIMD."""
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23)  # leaves a mantissa within a factor √2 of 1
    mantissa = np.int32(bits - np.int32(exponent << np.int32(23))).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    square = ratio * ratio
    series = np.float32(2) + square * (np.float32(2 / 3) + square * (np.float32(2 / 5) + square * np.float32(2 / 7)))
    return np.float32(np.float32(np.int32(exponent)) * np.float32(0.6931472) + ratio * series)


@vector_kernel
def fast_exp(value: np.float32) -> np.float32:
    """(1 + value / 1024) ** 1024, within 1% of the exponential for |value| < 4.5, and level beyond 20. For SIMD too."""
    limit = np.float32(20)
    power = np.float32(1) + (limit if value > limit else (-limit if value < -limit else value)) / np.float32(1024)
    for _ in range(10):
        power *= power
    return np.float32(power)
