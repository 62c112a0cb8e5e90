"""Limits how many lots are worked on at once, so that an overloaded service refuses and keeps within its memory."""

import ctypes
import platform
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import pyarrow as pa

from waferscreen.errors import BusyError
from waferscreen.runtime.settings import MEGABYTE, Settings
from waferscreen_model.errors import LimitError

_MAX_INSPECTIONS = 2
_WORTH_RELEASING_BYTES = 128 * MEGABYTE


class Admission:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._places = threading.BoundedSemaphore(settings.max_lots_in_work + settings.max_lots_waiting)
        self._inspections = threading.BoundedSemaphore(_MAX_INSPECTIONS)
        self._changed = threading.Condition()
        self._waiting: deque[object] = deque()
        self._free_bytes = settings.work_memory_mb * MEGABYTE
        self.in_work = 0

    def place(self) -> AbstractContextManager[None]:
        """A place in the queue, held from an upload's first byte to its reply. Refuses at once if none is free."""
        return _holding(self._places, 0)

    def inspection(self) -> AbstractContextManager[None]:
        """Held while one stored wafer is in memory for an engineer, who need not queue behind lots."""
        return _holding(self._inspections, self._settings.max_wait_seconds)

    @contextmanager
    def work(self, size_bytes: int) -> Iterator[None]:
        """First come, first served, so that small lots cannot starve a large one."""
        if size_bytes > self._settings.work_memory_mb * MEGABYTE:
            raise LimitError(
                f"Decoding this lot takes about {size_bytes // MEGABYTE:,} MB, and WAFERSCREEN_WORK_MEMORY_MB allows "
                f"{self._settings.work_memory_mb:,}. Send fewer wafers at a time."
            )
        self._enter(size_bytes)
        try:
            yield
        finally:
            release_memory(size_bytes)
            with self._changed:
                self.in_work -= 1
                self._free_bytes += size_bytes
                self._changed.notify_all()

    def _enter(self, size_bytes: int) -> None:
        ticket = object()

        def fits() -> bool:
            has_room = self.in_work < self._settings.max_lots_in_work and size_bytes <= self._free_bytes
            return has_room and self._waiting[0] is ticket

        with self._changed:
            self._waiting.append(ticket)
            admitted = self._changed.wait_for(fits, self._settings.max_wait_seconds)
            self._waiting.remove(ticket)
            self._changed.notify_all()
            if not admitted:
                raise _busy()
            self.in_work += 1
            self._free_bytes -= size_bytes


def release_memory(used_bytes: int) -> None:
    """Arrow's allocator and the C library's each keep what was freed, where the other cannot use it."""
    if used_bytes > _WORTH_RELEASING_BYTES:
        pa.default_memory_pool().release_unused()
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def _holding(semaphore: threading.Semaphore, wait_seconds: float) -> Iterator[None]:
    if not semaphore.acquire(timeout=wait_seconds):
        raise _busy()
    try:
        yield
    finally:
        semaphore.release()


def _busy() -> BusyError:
    return BusyError("The service has as much in work as it can hold; try again.")
