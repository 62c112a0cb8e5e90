"""A throwaway S3 server: SeaweedFS, with its telemetry off."""

import json
import secrets
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.servers.processes import free_port, wait_until

_COMMAND = """
    weed server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none
    -master.volumeSizeLimitMB=1024 -volume.max=64 -s3 -s3.config=s3.json -s3.port.iceberg=0
    -filer.localSocket=filer.sock -s3.localSocket=s3.sock
"""


class S3:
    """`env` points a service at it, and keeps boto3 from looking for credentials anywhere else."""

    bucket = "waferscreen"

    def __init__(self):
        parts = ("master", "volume", "filer", "s3")
        self._ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
        self.url, self._secret = f"http://127.0.0.1:{self._ports['s3.port']}", secrets.token_hex()
        self.env = {
            "WAFERSCREEN_S3_BUCKET": self.bucket,
            "WAFERSCREEN_S3_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": self._secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        config = Config(retries={"total_max_attempts": 1}, proxies={})
        self.client = boto3.Session("test", self._secret, region_name="us-east-1").client(
            "s3", endpoint_url=self.url, config=config
        )

    def __enter__(self):
        self._scratch = tempfile.TemporaryDirectory()
        folder = Path(self._scratch.name)
        identity = {
            "name": "test",
            "credentials": [{"accessKey": "test", "secretKey": self._secret}],
            "actions": ["Admin"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [*_COMMAND.split(), *(f"-{name}={port}" for name, port in self._ports.items())]
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            wait_until(self._has_bucket, "SeaweedFS")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._scratch.cleanup()

    def _has_bucket(self):
        if self.process.poll() is not None:
            raise RuntimeError(Path(self._scratch.name, "log").read_text())
        with suppress(BotoCoreError, ClientError):
            return self.client.create_bucket(Bucket=self.bucket)
        return False
