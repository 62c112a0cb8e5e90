"""The file store that replicas share. Credentials and region come from the usual AWS variables."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from waferscreen.errors import UnavailableError
from waferscreen.store.files import verified

_log = logging.getLogger(__name__)


class S3Files:
    def __init__(self, bucket: str, prefix: str, endpoint_url: str | None, scratch: Path) -> None:
        config = Config(connect_timeout=5, retries={"mode": "standard", "total_max_attempts": 2})
        self._client = boto3.session.Session().client("s3", endpoint_url=endpoint_url, config=config)
        self._bucket, self._prefix, self._scratch = bucket, prefix, scratch

    def put(self, source: Path, sha256: str) -> None:
        with _outages():
            self._client.upload_file(str(source), self._bucket, self._prefix + sha256)

    @contextmanager
    def fetch(self, sha256: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            path = Path(folder, sha256)
            with _outages(), _unless_missing():
                self._client.download_file(self._bucket, self._prefix + sha256, str(path))
            yield verified(path, sha256)

    def has(self, sha256: str) -> bool:
        with _outages(), _unless_missing():
            self._client.head_object(Bucket=self._bucket, Key=self._prefix + sha256)
            return True
        return False

    def delete(self, sha256: str) -> None:
        with _outages():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + sha256)


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if error.response["Error"]["Code"] not in ("404", "NoSuchKey"):
            raise


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        _log.error("File store unavailable: %s", error)
        raise UnavailableError("The S3 file store is unavailable or refused the request; try again.") from None
