"""Checks the tester's files at intervals, sends each once it is complete, and keeps the outbox up to date."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NoReturn

from waferscreen.client.connection import OutageError, Product
from waferscreen.client.ledger import Stamp
from waferscreen.client.outbox import Outbox
from waferscreen.client.sender import Outcome, Sender
from waferscreen_model.errors import WaferscreenError

_log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 30
_RETRY_FAILED_SECONDS = 30


@dataclass(frozen=True)
class Timing:
    settle_seconds: float
    """How long a file must lie unchanged before it is read."""
    patience_seconds: float
    """How long it may lie unchanged without its end before it is refused."""
    interval_seconds: float = 0.25


@dataclass
class _Sighting:
    """One version of a file."""

    stamp: Stamp
    since: float
    """On the monotonic clock. A share's clock may be wrong, so `watch` goes by what it has seen itself."""
    outcome: Outcome = Outcome.CHANGING
    tried_at: float = 0
    products: Sequence[Product] = ()


@dataclass
class Watcher:
    sender: Sender
    outbox: Outbox
    timing: Timing
    _seen: dict[Path, _Sighting] = field(default_factory=dict)
    _outages: int = 0
    _sent_at: float = 0

    def submit(self, paths: Sequence[Path]) -> list[Path]:
        """Send the files in the order given, and return those that were refused."""
        for path in paths:
            stamp = Stamp.of(path)
            self._seen[path] = _Sighting(stamp, time.monotonic() - max(stamp.age_seconds, 0))
            self._until(partial(self._send_one, path))
        return [path for path in paths if self._seen[path].outcome is not Outcome.SENT]

    def watch(self, find_files: Callable[[], Iterable[Path]]) -> NoReturn:
        self.outbox.rewind()
        for path, stamp in self.sender.ledger.stamps().items():
            self._seen[path] = _Sighting(stamp, 0, Outcome.SENT)
        while True:
            try:
                self._send_due_files(find_files())
                pause_seconds = self.timing.interval_seconds
            except (OutageError, OSError) as error:
                pause_seconds = self._pause_after(error)
            time.sleep(pause_seconds)

    def _send_due_files(self, paths: Iterable[Path]) -> None:
        """Oldest first, since arrival decides between retests that carry no time."""
        present = [path for path in paths if self._look_at(path)]
        self.outbox.bring_up_to_date()
        products = self.sender.connection.products()
        for path in sorted(present, key=lambda path: self._seen[path].stamp.modified_ns):
            if self._try(path, products) is Outcome.SENT:
                self._sent_at = time.monotonic()
                self.outbox.bring_up_to_date()
        self._outages = 0

    def _send_one(self, path: Path) -> bool:
        if not self._look_at(path):
            raise WaferscreenError(f"{path} is gone.")
        if self._try(path, self.sender.connection.products()) is Outcome.FAILED:
            raise WaferscreenError(f"{path} was not sent, nor any file after it.")
        self.outbox.bring_up_to_date()
        self._outages = 0
        return self._seen[path].outcome in (Outcome.SENT, Outcome.REFUSED, Outcome.BLOCKED)

    def _until(self, step: Callable[[], bool]) -> None:
        answered_at = time.monotonic()
        while True:
            try:
                if step():
                    return
                answered_at, pause_seconds = time.monotonic(), self.timing.interval_seconds
            except OutageError as error:
                if time.monotonic() - answered_at >= self.timing.patience_seconds:
                    raise
                pause_seconds = self._pause_after(error)
            time.sleep(pause_seconds)

    def _pause_after(self, error: OutageError | OSError) -> float:
        self._outages += 1
        asked_seconds = error.retry_after_seconds if isinstance(error, OutageError) else 0
        seconds = min(max(asked_seconds, 0.25 * 2.0 ** min(self._outages, 10)), _LONGEST_PAUSE_SECONDS)
        _log.warning("%s Trying again in %g s.", error, seconds)
        return seconds

    def _look_at(self, path: Path) -> bool:
        """Note the file's version; False if it has gone."""
        try:
            stamp = Stamp.of(path)
        except FileNotFoundError:
            return False
        if path not in self._seen or self._seen[path].stamp != stamp:
            self._seen[path] = _Sighting(stamp, time.monotonic())
        return True

    def _try(self, path: Path, products: Sequence[Product]) -> Outcome | None:
        """Deliver the file if its time has come."""
        seen, now = self._seen[path], time.monotonic()
        overdue = now - seen.since >= self.timing.patience_seconds
        due = {
            Outcome.CHANGING: now - seen.since >= self.timing.settle_seconds,
            Outcome.UNFINISHED: overdue,
            Outcome.FAILED: now - seen.tried_at >= _RETRY_FAILED_SECONDS,
            Outcome.BLOCKED: now - seen.tried_at >= _RETRY_FAILED_SECONDS or seen.tried_at < self._sent_at,
            # A new product, model or recipe may take what was refused before.
            Outcome.REFUSED: products != seen.products,
        }
        if not due.get(seen.outcome):
            return None
        seen.outcome = self.sender.deliver(path, seen.stamp, products, wait_for_end=not overdue)
        seen.tried_at, seen.products = time.monotonic(), products
        return seen.outcome
