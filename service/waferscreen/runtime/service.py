"""The parts that every use case works with, built from the settings."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from waferscreen.runtime.admission import Admission
from waferscreen.runtime.metrics import Metrics
from waferscreen.runtime.recent import RecentExamination
from waferscreen.runtime.settings import MEGABYTE, Settings
from waferscreen.store.bundles import Bundles
from waferscreen.store.database import Database
from waferscreen.store.files import DiskFiles, Files
from waferscreen.store.measurements import Measurements
from waferscreen.store.migrate import migrate
from waferscreen_model.errors import InputError

# Processes can share a data folder, so age is the only sign that a spool's owner was killed.
_ABANDONED_AFTER_SECONDS = 6 * 3600


@dataclass(frozen=True)
class Service:
    settings: Settings
    database: Database
    files: Files
    bundles: Bundles
    measurements: Measurements
    metrics: Metrics
    admission: Admission
    recent: RecentExamination = field(default_factory=RecentExamination)

    @contextmanager
    def spool(self) -> Iterator[Path]:
        """A scratch folder on the data folder's disk, from where a file is stored without a copy."""
        with tempfile.TemporaryDirectory(dir=_spool_root(self.settings), ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def sweep_spool(self) -> None:
        for folder in _spool_root(self.settings).iterdir():
            with suppress(OSError):
                if folder.stat().st_mtime < time.time() - _ABANDONED_AFTER_SECONDS:
                    shutil.rmtree(folder)


@contextmanager
def open_service(settings: Settings) -> Iterator[Service]:
    """Brings the schema up to date first."""
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = Database(settings.database_url, settings.data_dir)
    try:
        migrate(database)
        files = open_files(settings)
        bundles = Bundles(files, settings.data_dir / "models", settings.runtime)
        measurements = Measurements(files, settings.data_dir / "cache", settings.cache_mb * MEGABYTE)
        yield Service(settings, database, files, bundles, measurements, Metrics(), Admission(settings))
    finally:
        database.engine.dispose()


def open_files(settings: Settings) -> Files:
    if settings.s3_bucket is None:
        return DiskFiles(settings.data_dir / "files")
    try:
        from waferscreen.store.s3 import S3Files
    except ModuleNotFoundError:
        raise InputError('WAFERSCREEN_S3_BUCKET needs the s3 extra: pip install "waferscreen[s3]".') from None
    return S3Files(settings.s3_bucket, settings.s3_prefix, settings.s3_endpoint_url, _spool_root(settings))


def _spool_root(settings: Settings) -> Path:
    root = settings.data_dir / "spool"
    root.mkdir(parents=True, exist_ok=True)
    return root
