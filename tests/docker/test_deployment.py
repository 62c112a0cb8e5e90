import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.conftest import require
from waferscreen.runtime.settings import Settings

ROOT = Path(__file__).parents[2]


def compose_config(env_file):
    command = [require(shutil.which("docker-compose"), "docker-compose"), "--env-file", env_file, "config"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(env_file.parent)}
    return subprocess.run([*command, "--format=json"], cwd=ROOT, env=environment, capture_output=True, text=True)


def make_env(path):
    subprocess.run(["sh", ROOT / "docker/make-env.sh", path], check=True)
    return dict(line.split("=") for line in path.read_text().splitlines())


def test_secrets_are_random_private_and_never_replaced(tmp_path):
    (path := tmp_path / "env").write_text("POSTGRES_PASSWORD=mine")
    secrets = make_env(path)
    assert secrets["POSTGRES_PASSWORD"] == "mine" and len(set(secrets.values())) == 4
    assert make_env(path) == secrets and path.stat().st_mode & 0o077 == 0


def test_compose_refuses_to_start_without_any_one_secret(tmp_path):
    secrets = make_env(path := tmp_path / "env")
    for missing in secrets:
        path.write_text("".join(f"{name}={value}\n" for name, value in secrets.items() if name != missing))
        result = compose_config(path)
        assert result.returncode != 0 and missing in result.stderr


def test_compose_publishes_on_loopback_and_mounts_files_that_exist(tmp_path):
    make_env(tmp_path / "env")
    services = json.loads(compose_config(tmp_path / "env").stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    mounts = [volume for service in services for volume in service["volumes"] if volume["type"] == "bind"]
    assert mounts and all(Path(mount["source"]).exists() and mount["read_only"] for mount in mounts)


@pytest.mark.parametrize("path", ["Dockerfile", "docker-compose.yml", "docker/kubernetes/deployment.yml"])
def test_every_variable_is_a_setting_of_the_service(path):
    names = set(re.findall(r"(?<!\$\{)WAFERSCREEN_([A-Z0-9_]+)", (ROOT / path).read_text()))
    assert names and {name.lower() for name in names} <= set(Settings.model_fields)


def test_a_pod_has_time_to_finish_its_lots_and_room_for_them():
    pod = yaml.safe_load((ROOT / "docker/kubernetes/deployment.yml").read_text())["spec"]["template"]["spec"]
    memory_mb = int(pod["containers"][0]["resources"]["limits"]["memory"].removesuffix("Gi")) * 1024
    assert pod["terminationGracePeriodSeconds"] > Settings.model_fields["shutdown_seconds"].default
    assert memory_mb >= 2 * Settings.model_fields["work_memory_mb"].default
