import pytest
from typer.testing import CliRunner

from waferscreen.cli.main import build_app


@pytest.fixture
def command(embedded):
    """Runs `waferscreen ...` on the embedded service's data; an error of ours is raised as it is."""

    def run(*arguments, exit_code=0):
        env = {"WAFERSCREEN_DATA_DIR": str(embedded.service.settings.data_dir)}
        done = CliRunner().invoke(build_app(), list(map(str, arguments)), env=env, catch_exceptions=False)
        assert done.exit_code == exit_code, done.output
        return done.output

    return run
