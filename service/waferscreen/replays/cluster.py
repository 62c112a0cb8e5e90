"""Runs a replay's comparisons on Dask. The workers read the file store themselves, and never see the database."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import cache
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, get_worker

from waferscreen.errors import UnavailableError
from waferscreen.replays.comparison import Case, Comparison, compare
from waferscreen.runtime.service import open_files
from waferscreen.runtime.settings import MEGABYTE, Settings
from waferscreen.store.bundles import Bundles
from waferscreen.store.measurements import Measurements

_WORKERS_SETTINGS = {"data_dir", "runtime", "cache_mb", "s3_bucket", "s3_prefix", "s3_endpoint_url"}
_LOTS_AHEAD_PER_THREAD = 2
_WAIT_SECONDS = 60


def compare_on_cluster(address: str, settings: Settings, lots: Iterable[list[Case]]) -> Iterator[Comparison | str]:
    """In order. A task is a lot, since its wafers are usually decoded together. Dask reruns a lost worker's tasks."""
    shared = settings.model_copy(update={"data_dir": settings.data_dir.resolve()})
    settings_json = shared.model_dump_json(include=_WORKERS_SETTINGS)
    pending: deque[Any] = deque()
    try:
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=_WAIT_SECONDS)
            for lot in lots:
                pending.append(client.submit(_compare_lot, settings_json, lot, pure=False))
                while len(pending) > _LOTS_AHEAD_PER_THREAD * max(sum(client.nthreads().values()), 1):
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
    except (KilledWorker, CancelledError, TimeoutError) as error:
        raise UnavailableError(f"The Dask cluster at {address} did not finish the replay: {error}") from None


def _compare_lot(settings_json: str, lot: Sequence[Case]) -> list[Comparison | str]:
    bundles, measurements = _worker_caches(settings_json, Path(get_worker().local_directory))
    return [compare(bundles, measurements, case) for case in lot]


@cache
def _worker_caches(settings_json: str, scratch: Path) -> tuple[Bundles, Measurements]:
    """Kept between tasks, so that a model is loaded once."""
    settings = Settings.model_validate_json(settings_json)
    if not (settings.s3_bucket or settings.data_dir.is_dir()):
        raise UnavailableError(f"A Dask worker cannot see {settings.data_dir}; mount it there, or keep files on S3.")
    files = open_files(settings.model_copy(update={"data_dir": scratch}) if settings.s3_bucket else settings)
    bundles = Bundles(files, scratch / "models", settings.runtime)
    return bundles, Measurements(files, scratch / "cache", settings.cache_mb * MEGABYTE)
