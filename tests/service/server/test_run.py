"""Real processes on real sockets."""

import json
import re
import resource
import shutil
import socket
import ssl
import subprocess
import sys

import httpx
import psutil
import pyarrow.parquet as pq

from tests.conftest import require
from tests.servers.processes import wait_until
from tests.servers.service import RunningService, clean_environment
from tests.service.floor import LOTS, Floor, as_file, verdicts


def test_results_survive_a_kill_and_equal_the_score_command(database_url, bundle, wafers, tmp_path):
    lot, scored = tmp_path / "lot.parquet", tmp_path / "scored.parquet"
    lot.write_bytes(as_file(wafers))
    command = [sys.executable, "-m", "waferscreen", "score", lot, "--model", bundle, "--out", scored]
    with subprocess.Popen(command), RunningService(tmp_path / "data", database_url, [bundle]) as running:
        floor = Floor(running.client)
        reply = floor.submit(*wafers)
        running.kill()
        running.start()

        assert verdicts(floor.all_pages("/v1/dies")) == verdicts(reply["dies"])
        assert verdicts(floor.submit(*reversed(wafers))["dies"]) == verdicts(reply["dies"])
        floor.get(f"/v1/wafers/{reply['wafers'][0]['id']}/dies/{wafers[0].passed.argmax()}/reconstruction")
        libraries = " ".join(region.path for region in psutil.Process(running.process.pid).memory_maps())
    assert "onnxruntime" in libraries
    assert not re.search("/(torch|sklearn|matplotlib)/", libraries)
    assert verdicts(pq.read_table(scored).to_pylist()) == verdicts(reply["dies"])


def test_a_restart_with_the_same_model_option_does_not_undo_a_later_activation(bundle, second_bundle, tmp_path):
    for folders in ([bundle, second_bundle], [bundle]):
        with RunningService(tmp_path, models=folders) as running:
            models = Floor(running.client).get("/v1/products/demo/models")["items"]
        assert [model["active"] for model in models] == [True, False]


def test_outages_give_503_and_pass_by_themselves(postgres, bundle, wafers, tmp_path):
    with RunningService(tmp_path, postgres.new_database(), [bundle]) as running:
        floor = Floor(running.client)
        floor.submit(wafers[0])

        postgres.kill()
        try:
            assert floor.call("POST", LOTS, 503, content=as_file(wafers[1:2])).headers["Retry-After"]
            assert [running.client.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [
                200,
                503,
                200,
            ]
        finally:
            postgres.start()
        floor.submit(wafers[1])

        # A cap on file size fails writes as a full disk does, and needs no file system of its own.
        resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
        assert "disk" in floor.submit(wafers[2], expect=503)["detail"]
        resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        floor.submit(wafers[2])
        assert len(floor.all_pages("/v1/dies")) == sum(map(len, wafers))


def test_first_start_shows_a_key_once_and_shutdown_finishes_the_lot_in_flight(bundle, wafers, tmp_path):
    with RunningService(tmp_path, models=[bundle], key="") as running:
        [key] = re.findall(r"ws_\S+", running.log)
        running.client.headers["Authorization"] = f"Bearer {key}"
        body = as_file(wafers)

        def interrupted_body():
            yield body[:1000]
            wait_until(lambda: any((tmp_path / "spool").iterdir()), "the upload to begin")
            running.process.terminate()
            wait_until(lambda: not _listens(running.port), "the port to close")
            yield body[1000:]

        reply = Floor(running.client).call("POST", LOTS, 201, content=interrupted_body())
        running.process.wait(30)
        lines = [json.loads(line) for line in running.log.splitlines() if line.startswith("{")]
        assert [
            (line["status"], line["caller"]) for line in lines if line["request_id"] == reply.headers["X-Request-ID"]
        ] == [(201, "admin")]
        assert running.log.count(key) == 1
        running.start()
        assert "ws_" not in running.log
        Floor(running.client).submit(*wafers, expect=200)


def test_tls_is_turned_on_by_a_setting(tmp_path):
    require(shutil.which("openssl"), "openssl")
    options = (
        "-x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(["openssl", "req", *options.split()], cwd=tmp_path, check=True, capture_output=True)
    env = clean_environment(tls_certificate=tmp_path / "cert.pem", tls_key=tmp_path / "key.pem")
    with RunningService(tmp_path / "data", env=env) as running:
        trust = ssl.create_default_context(cafile=tmp_path / "cert.pem")
        assert httpx.get(f"https://127.0.0.1:{running.port}/readyz", verify=trust, trust_env=False).status_code == 200


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
