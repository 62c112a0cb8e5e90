"""Wafers share the cores; one wafer stays on one core, so its numbers never depend on the machine's size."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ContextDecorator
from functools import cache
from typing import TypeVar

from threadpoolctl import OpenBLASController, ThreadpoolController

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Each thread holds a few copies of a wafer, so more would cost more memory than they save time.
MAX_THREADS = 8


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Map in order, taking only one item more from `items` than there are threads."""
    threads = min(cores(), MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[_Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _OneBlasThread(ContextDecorator):
    """Keeps BLAS to one thread while any caller is inside, and then gives the process its own setting back.

    The setting belongs to the whole process, so callers are counted: the first to leave must not lift it for the rest.
    threadpoolctl silently ignores all threads but the first to set it, unless that one's claim is cleared.
    """

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                OpenBLASController.clear_controlling_thread(force=True)
                self._limit = _thread_pools().limit(limits=1, user_api="blas")
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                OpenBLASController.clear_controlling_thread(force=True)
                self._limit.restore_original_limits()
                OpenBLASController.clear_controlling_thread()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


one_blas_thread = _OneBlasThread()
