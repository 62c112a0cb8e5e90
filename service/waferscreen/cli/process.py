"""Settings for the whole process, which the command may make and the library must not."""

import atexit
import ctypes
import gc
import logging
import platform
import sys

_log = logging.getLogger(__name__)

# The imports make many objects and no garbage, and looking for some takes a tenth of a small wafer's `score`.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_KEPT_FREE_BYTES = 2**29


def prepare_process() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    _reuse_freed_memory()
    _keep_pandas_out()
    _announce_compiling()


def _reuse_freed_memory() -> None:
    """glibc gives threads heaps of their own, and each would grow to hold the largest wafer. It also hands a large
    wafer's matrices back to the system, which must clear them again for the next wafer.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, _KEPT_FREE_BYTES)):
            ctypes.CDLL(None).mallopt(*setting)


def _keep_pandas_out() -> None:
    """pyarrow imports pandas with its first array, if it can, and tries only once. That costs a quarter of a second."""
    import pyarrow as pa

    sys.meta_path.insert(0, _NoPandas)
    pa.array([0])
    sys.meta_path.remove(_NoPandas)


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _announce_compiling() -> None:
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        def on_start(self, _: event.Event) -> None:
            event.unregister("numba:compile", self)
            _log.warning("Compiling the numeric loops for this machine. This takes a while, once after an install.")

        def on_end(self, _: event.Event) -> None:
            pass

    event.register("numba:compile", Announcer())
