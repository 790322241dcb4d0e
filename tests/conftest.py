import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real videos, annotation files and the peers' outputs."""
    if "NLNET_TEST_DATA" not in os.environ:
        pytest.skip("NLNET_TEST_DATA is not set")
    return Path(os.environ["NLNET_TEST_DATA"])
