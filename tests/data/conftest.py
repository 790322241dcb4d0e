import pytest


@pytest.fixture
def make(tmp_path):
    """Creates empty files under a root, and returns the root."""
    root = tmp_path / "videos"
    root.mkdir()

    def make(*names):
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        return root

    return make


@pytest.fixture
def write(tmp_path):
    """Writes a text file beside the root, byte for byte, and returns its path."""

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write
