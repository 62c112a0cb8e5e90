import os
from pathlib import Path

import pytest
from hypothesis import settings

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
