"""A real `waferscreen serve` process, which keeps its port across restarts."""

import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from tests.servers.processes import free_port, wait_until


def clean_environment(**settings):
    """Without the developer's own settings, so that a test never touches a real database."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("WAFERSCREEN_", "AWS_"))}
    return inherited | {f"WAFERSCREEN_{name.upper()}": str(value) for name, value in settings.items() if value}


class RunningService:
    def __init__(self, data_dir, database_url=None, models=(), env=None, key=None):
        self.key = secrets.token_urlsafe() if key is None else key
        self.port, self.models, self.process = free_port(), models, None
        self.env = clean_environment(data_dir=data_dir, database_url=database_url, admin_key=self.key) | (env or {})
        self.url = f"http://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=300, trust_env=False)
        self._scratch = tempfile.TemporaryDirectory()
        self._log = Path(self._scratch.name, "log")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.stop()
        self._scratch.cleanup()

    @property
    def log(self):
        """Both output streams, since the last start."""
        return self._log.read_text()

    def start(self):
        """The models are activated on the first start only."""
        options = [f"--model={folder}" for folder in self.models] if self.process is None else []
        with self._log.open("wb") as log:
            command = [sys.executable, "-m", "waferscreen", "serve", f"--port={self.port}", *options]
            self.process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)
        wait_until(lambda: "Serving on" in self.log or self.process.poll() is not None, "the service")
        if self.process.poll() is not None:
            raise RuntimeError(self.log)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()
