import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.quick import train_quickly
from waferscreen_model.simulate import Fab

# Tests run side by side, and spinning thread pools would slow each other down.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def require(found, what):
    """Skip visibly without `what`, except in CI, where nothing may skip."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return found


@pytest.fixture(scope="session")
def sample_data():
    return Path(require(os.environ.get("WAFERSCREEN_SAMPLE_DATA"), "WAFERSCREEN_SAMPLE_DATA"))


@pytest.fixture(scope="session")
def fab():
    return Fab(tests=40, dies=300, seed=0)


@pytest.fixture(scope="session")
def bundle(fab, tmp_path_factory):
    """The folder of a model of product "demo", trained on `fab`."""
    return train_quickly(fab.lot("TRAIN", wafers=5, seed=1).wafers, tmp_path_factory.mktemp("bundle"))
