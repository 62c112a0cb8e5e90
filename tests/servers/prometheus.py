"""A real Prometheus with the project's own configuration and alerts, scraping one service four times a second."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import yaml

from tests.servers.processes import free_port, wait_until

CONFIGURATION = Path(__file__).parents[2] / "docker/prometheus"


class Prometheus:
    def __init__(self, folder, service_port):
        self.folder, self.address = Path(folder), f"127.0.0.1:{free_port()}"
        self.client = httpx.Client(base_url=f"http://{self.address}/api/v1", trust_env=False)
        self.config = yaml.safe_load((CONFIGURATION / "prometheus.yml").read_text())
        self.config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
        self.config["rule_files"] = [str(CONFIGURATION / name) for name in self.config["rule_files"]]
        self.config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{service_port}"]}]

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump(self.config))
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={self.address}"]
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(["prometheus", *options], cwd=self.folder, stdout=log, stderr=log)
        try:
            wait_until(self._has_scraped, "Prometheus's first scrape")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.kill()
        self.process.wait()

    def query(self, expression):
        return self.client.get("/query", params={"query": expression}).raise_for_status().json()["data"]["result"]

    def catch_up(self):
        """Wait for a scrape that starts after now, and for the rules to be evaluated on it."""
        now = time.time()
        wait_until(lambda: self.query(f"timestamp(waferscreen_model_info) > {now}"), "a scrape")
        time.sleep(0.6)

    def alerts(self):
        """The names of the alerts that fire or are about to."""
        return {series["metric"]["alertname"] for series in self.query("ALERTS")}

    def _has_scraped(self):
        with suppress(httpx.HTTPError):
            return self.query("up == 1")
