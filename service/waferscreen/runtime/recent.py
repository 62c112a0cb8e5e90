"""The wafer that was examined last, since an engineer goes from die to die and each needs the whole wafer scored."""

import threading
from collections.abc import Callable, Hashable

from cachetools import TTLCache

from waferscreen_model.scoring.model import Examined


class RecentExamination:
    def __init__(self, lifetime_seconds: float = 300) -> None:
        self._kept: TTLCache[Hashable, Examined] = TTLCache(1, lifetime_seconds)
        self._lock = threading.Lock()

    def get(self, key: Hashable, examine: Callable[[], Examined]) -> Examined:
        with self._lock:
            if key not in self._kept:
                self._kept.clear()  # Freed first, so that two are not in memory.
            examined = self._kept.get(key)
        examined = examined or examine()
        with self._lock:
            self._kept[key] = examined  # Each use starts its lifetime again.
        return examined

    def forget_if_idle(self) -> None:
        with self._lock:
            self._kept.expire()
