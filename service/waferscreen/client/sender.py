"""Sends one tester file to the service. The file itself is never changed."""

import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from http import HTTPStatus
from pathlib import Path

from waferscreen.client.connection import Connection, Product, RefusedError, SentWafer
from waferscreen.client.ledger import Ledger, Stamp
from waferscreen.client.routing import Route, choose_product
from waferscreen.outputs.files import replacing
from waferscreen.readers.containers import CutShortError, Upload
from waferscreen.readers.dies import one_line
from waferscreen.readers.options import UPLOAD_LIMITS, ReadOptions
from waferscreen.readers.reading import read
from waferscreen_model.errors import InputError, LimitError
from waferscreen_model.wafer import Setup

_log = logging.getLogger(__name__)


class Outcome(Enum):
    SENT = auto()
    REFUSED = auto()
    BLOCKED = auto()
    """It was refused because of what is stored, such as a damaged file, which may be mended at any time."""
    CHANGING = auto()
    """It was written to a moment ago."""
    UNFINISHED = auto()
    """It lacks its end, which a tester that has paused may still write."""
    FAILED = auto()
    """It could not be opened, or the service broke on it; worth another try."""


@dataclass(frozen=True)
class Sender:
    connection: Connection
    ledger: Ledger
    refused_folder: Path
    product: str | None = None
    routes: Sequence[Route] = ()

    def deliver(self, path: Path, stamp: Stamp, products: Sequence[Product], wait_for_end: bool) -> Outcome:
        """Works on a copy, so that what is checked, sent and set aside is one and the same."""
        with tempfile.TemporaryDirectory(prefix="waferscreen-") as scratch:
            copy = Path(scratch, "copy")
            try:
                shutil.copyfile(path, copy)
                if Stamp.of(path) != stamp:
                    return Outcome.CHANGING
            except OSError as error:
                _log.warning("%s cannot be read now: %s", path, error.strerror)
                return Outcome.FAILED
            try:
                wafers = self.connection.post_lot(self._product(Upload(copy, path.name), products), copy, path.name)
            except (InputError, RefusedError) as error:
                return self._not_taken(path, copy, error, wait_for_end)
        self.ledger.note_sent(path, stamp, (wafer.id for wafer in wafers))
        self._reason_file(path).unlink(missing_ok=True)
        self._copy_aside(path).unlink(missing_ok=True)
        for wafer in wafers:
            _log.info("%s: %s", path.name, _summary(wafer))
        return Outcome.SENT

    def _product(self, upload: Upload, products: Sequence[Product]) -> str:
        try:
            setups = {wafer.setup for wafer in read([upload], ReadOptions(limits=UPLOAD_LIMITS))}
        except (CutShortError, LimitError):
            raise
        except InputError:
            # The product's recipe may have the column mapping that this file needs, so the service is the judge.
            if not self.product and sum(bool(product.model_version) for product in products) != 1:
                raise
            setups = {Setup()}
        if self.product:
            return self.product
        chosen = sorted({choose_product(setup, products, self.routes) for setup in setups})
        if len(chosen) > 1:
            raise InputError(f"The file holds wafers of several products ({', '.join(chosen)}); send them apart.")
        return chosen[0]

    def _not_taken(self, path: Path, copy: Path, error: InputError | RefusedError, wait_for_end: bool) -> Outcome:
        if isinstance(error, CutShortError) and wait_for_end:
            _log.info("Waiting for %s to be complete.", path.name)
            return Outcome.UNFINISHED
        if isinstance(error, RefusedError) and error.status == HTTPStatus.UNAUTHORIZED:
            raise error
        if isinstance(error, RefusedError) and error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            _log.warning("The service failed on %s: %s", path.name, error)
            return Outcome.FAILED
        with copy.open("rb") as content, replacing(self._copy_aside(path)) as aside:
            shutil.copyfileobj(content, aside)
        with replacing(self._reason_file(path)) as reason:
            reason.write(f"{path}\n{error}\n".encode(errors="replace"))
        _log.error("Refused %s: %s", path.name, one_line(str(error)))
        is_conflict = isinstance(error, RefusedError) and error.status == HTTPStatus.CONFLICT
        return Outcome.BLOCKED if is_conflict else Outcome.REFUSED

    def _copy_aside(self, path: Path) -> Path:
        """Files of one name in different folders are kept apart."""
        digest = hashlib.sha256(os.fsencode(path.parent)).hexdigest()[:6]
        return self.refused_folder / f"{path.parent.name[:200]}-{digest}" / path.name

    def _reason_file(self, path: Path) -> Path:
        return self._copy_aside(path).with_name(f"{path.name[:200]}.reason.txt")


def _summary(wafer: SentWafer) -> str:
    withheld = "advisory only." if wafer.advisory_only else "HOLD."
    return one_line(
        f"lot {wafer.lot_key or '-'}, wafer {wafer.wf_key or '-'}, revision {wafer.revision}: {wafer.dies:,} dies, "
        f"{wafer.passed:,} pass, {wafer.screened:,} screen, {wafer.failed:,} fail, {wafer.unscored:,} unscored; "
        + (" ".join([withheld, *(hold.message for hold in wafer.holds)]) if wafer.status == "hold" else "ok.")
    )
