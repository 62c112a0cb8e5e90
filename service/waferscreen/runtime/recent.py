"""The wafer that was examined last, since an engineer goes from die to die and each needs the whole wafer scored."""

import time
from collections.abc import Callable, Hashable

from waferscreen_model.scoring.model import Examined


class RecentExamination:
    """Threads may share it: two that miss at once both examine, and the later one's stays."""

    def __init__(self, lifetime_seconds: float = 300) -> None:
        self._lifetime_seconds, self._used_at = lifetime_seconds, 0.0
        self._kept: tuple[Hashable, Examined] | None = None

    def get(self, key: Hashable, examine: Callable[[], Examined]) -> Examined:
        self._used_at, kept = time.monotonic(), self._kept
        if kept is None or kept[0] != key:
            self._kept = kept = None  # Freed first, so that two are not in memory.
            self._kept = kept = (key, examine())
        return kept[1]

    def forget_if_idle(self) -> None:
        if time.monotonic() - self._used_at >= self._lifetime_seconds:
            self._kept = None
