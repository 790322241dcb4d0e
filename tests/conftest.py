import os
import tempfile
from pathlib import Path

import pytest

# One thread a process: the tests run side by side, and bit-for-bit checks need equal counts.
os.environ["OMP_NUM_THREADS"] = "1"


def pytest_configure(config):
    """No test reads or fills the user's cache, nor does any process that a test starts."""
    folder = tempfile.TemporaryDirectory(prefix="nlnet-test-cache-", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    os.environ["XDG_CACHE_HOME"] = folder.name
    os.environ.pop("NLNET_CACHE_GB", None)


@pytest.fixture(scope="session")
def shared():
    """The folder of real videos, annotation files and the peers' outputs."""
    if "NLNET_TEST_DATA" not in os.environ:
        pytest.skip("NLNET_TEST_DATA is not set")
    return Path(os.environ["NLNET_TEST_DATA"])
