import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from tests.quick import train_quickly
from tests.servers.service import clean_environment
from tests.service.floor import Floor
from waferscreen.server import demo
from waferscreen_model.errors import InputError

COMMAND = [sys.executable, "-m", "waferscreen", "demo", "--port=0"]


def test_the_demo_reports_what_it_caught_serves_its_lots_and_leaves_the_real_data_alone(tmp_path):
    folder, real = tmp_path / "demo", tmp_path / "real"
    with demo.workplace(folder):  # As a second run finds it, which spares this test the full training.
        train_quickly(demo.training_wafers(demo.simulated_product()), folder / "model")
        joined = demo.training_wafers(demo.simulated_product(), after=("demo",))[:6]
        train_quickly(joined, folder / "model-hot", demo.HOT, tests=demo.HOT_OPTIONS.tests)
    env = clean_environment(data_dir=real, database_url=f"sqlite:///{real}.db", admin_key="the real key")

    with subprocess.Popen([*COMMAND, f"--dir={folder}"], env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while "Ctrl-C" not in said:
                line = process.stdout.readline()
                assert line, said
                said += line
            url, key = re.search(r"Open (\S+) and sign in with the key (\S+)", said).groups()
            with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, trust_env=False) as client:
                lots, wafers = (Floor(client).get(f"/v1/{kind}")["items"] for kind in ("lots", "wafers"))
                page = client.get("/").text
        finally:
            process.send_signal(signal.SIGINT)

    assert process.returncode == 0
    assert "SIMULATED" in said
    caught, planted, loss = map(float, re.search(r"All +(\d+)/(\d+) \S+ +([\d.]+)%", said).groups())
    assert caught > 0.6 * planted
    assert 3 < loss < 7
    assert [lot["held_wafers"] for lot in lots] == [1] + [0] * 7
    assert int(re.search(r"SIM-07 .* \((\d+)%\)", said)[1]) > 60
    assert [(wafer["lot_key"], wafer["wf_key"]) for wafer in wafers if wafer["revision"] == 2] == [("SIM-03", "02")]
    assert all(lot["lot_key"] in page for lot in lots)
    assert list(tmp_path.iterdir()) == [folder]


def test_a_folder_with_other_files_is_refused(tmp_path):
    (tmp_path / "waferscreen.db").touch()
    with pytest.raises(InputError, match="holds other files"), demo.workplace(tmp_path):
        pass


def test_a_port_in_use_is_reported_before_the_training(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="Cannot listen"):
        demo.run_demo("127.0.0.1", taken.getsockname()[1], tmp_path)
    assert not any(tmp_path.iterdir())
