"""A folder of maps that follows every revision, hold and release of the wafers that were sent."""

import logging
import re
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from waferscreen.client.connection import Changes, Connection, FeedEntry, RefusedError
from waferscreen.client.ledger import Ledger
from waferscreen.outputs.files import file_stem
from waferscreen.outputs.wafer_files import MAP_FORMATS, SUFFIXES, Format, map_formats, replace_files

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outbox:
    folder: Path
    connection: Connection
    ledger: Ledger

    def rewind(self) -> None:
        """Read all changes again: a service restored from a backup counts them from an earlier number."""
        self.ledger.note_changes(Changes([], 0))

    def bring_up_to_date(self) -> None:
        """Held wafers go first. A map that is known to be outdated, and cannot be replaced, is withdrawn."""
        with self.ledger.locked():
            try:
                while (changes := self.connection.changes(self.ledger.after)).items:
                    self.ledger.note_changes(changes)
                stale = self.ledger.stale_wafers()
                for wafer in sorted(stale, key=lambda wafer: not wafer.withheld):
                    self._write(wafer)
            finally:
                for wafer in self.ledger.stale_wafers():
                    self._replace(wafer, {})

    def _write(self, wafer: FeedEntry) -> None:
        kinds: list[Format] = [*map_formats(bool(wafer.withheld), wafer.located), "csv"]
        try:
            self._replace(wafer, {kind: self.connection.wafer_file(wafer.id, kind) for kind in kinds})
        except RefusedError as error:
            if error.status == HTTPStatus.UNAUTHORIZED:
                raise
            _log.warning("%s has no maps: %s", wafer.file_stem, error)
            if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                return
            # Most likely the wafer has changed again, which the next round brings.
            self._replace(wafer, {"notice": f"No maps: {error}\n".encode()})
        else:
            _log.info(
                "Wrote %s/%s%s", wafer.product, wafer.file_stem, ", ".join(f".{SUFFIXES[kind]}" for kind in kinds)
            )
        self.ledger.note_written(wafer)

    def _replace(self, wafer: FeedEntry, files: dict[Format, bytes]) -> None:
        replace_files(self.folder / _safe(wafer.product), _safe(wafer.file_stem), files, (*MAP_FORMATS, "csv"))


def _safe(name: str) -> str:
    """Names come from the network, so they are checked here whatever the service did."""
    return name if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,200}", name) else file_stem(name)
