import socket

import pytest
from typer.testing import CliRunner

from waferscreen.cli.main import build_app
from waferscreen_model.errors import WaferscreenError


@pytest.fixture
def run(embedded):
    def run(*arguments, **env):
        env["WAFERSCREEN_DATA_DIR"] = str(embedded.service.settings.data_dir)
        result = CliRunner().invoke(build_app(), list(map(str, arguments)), env=env, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def test_a_key_made_by_command_works_until_it_is_revoked(run, embedded):
    key = run("keys", "create", "prober-3", "--role", "read", "--product", "demo").strip()
    headers = {"Authorization": f"Bearer {key}"}
    embedded.call("GET", "/v1/dies", 200, headers=headers)
    assert run("keys", "list").splitlines()[1].split()[:3] == ["prober-3", "read", "demo"]
    run("keys", "revoke", "prober-3")
    embedded.call("GET", "/v1/dies", 401, headers=headers)


def test_a_running_service_follows_the_model_commands(run, embedded, second_bundle, wafers):
    old = embedded.submit(wafers[0])["model_version"]
    new = run("models", "upload", second_bundle, "--activate").splitlines()[1].split()[1]
    assert embedded.submit(wafers[1])["model_version"] == new != old
    run("models", "rollback", "demo")
    assert [line.split()[1:3] for line in run("models", "list").splitlines()[1:]] == [[new, "-"], [old, "yes"]]
    run("models", "activate", "demo", new, "--advisory")
    assert embedded.submit(wafers[2])["wafers"][0]["advisory_only"]


def test_a_mistake_names_its_cause_and_shows_no_secret(run, tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        down = f"postgresql://me:hunter2@127.0.0.1:{silent.getsockname()[1]}/lots"
        for arguments, env, cause in (
            (["keys", "create", "a", "--role", "boss"], {}, "engineer"),
            (["models", "upload", tmp_path / "nowhere"], {}, "manifest.json"),
            (["migrate"], {"WAFERSCREEN_DATABASE_URL": "mysql://me:hunter2@127.0.0.1/lots"}, "postgresql://"),
            (["migrate"], {"WAFERSCREEN_DATABASE_URL": down}, "unavailable"),
            (["migrate"], {"WAFERSCREEN_CACHE_MB": "lots"}, "WAFERSCREEN_CACHE_MB"),
        ):
            with pytest.raises(WaferscreenError, match=cause) as raised:
                run(*arguments, **env)
            assert "hunter2" not in str(raised.value)
