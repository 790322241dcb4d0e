"""Living within a container's limits: a CPU quota, and a home folder that cannot be written.

Its small /dev/shm is the concern of `data/loader.py`.
"""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

# Where Hugging Face and torchvision keep each download, within the cache folder.
_DOWNLOADS = (
    "huggingface/hub/models--*",
    "huggingface/assets/*/*/*",
    "torch/hub/checkpoints/*",
)
# Variables that stand in for the other folders that libraries would make in the home.
_SETTINGS_FOLDERS = ("MPLCONFIGDIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR")


def allowed_cores() -> int:
    """Those that this process may run on, or fewer under a cgroup's CPU quota."""
    import joblib

    return joblib.cpu_count()


def limit_threads() -> None:
    """Torch starts a thread for each of the host's cores, and a quota then stalls them all."""
    import torch

    cores, threads = allowed_cores(), torch.get_num_threads()
    if cores < threads and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(cores)
        _advise(
            f"This process may use only {cores} of the machine's cores. "
            "For faster runs, raise its CPU quota, as with `docker run --cpus`."
        )


def ensure_writable_cache() -> None:
    """Let a temporary folder stand in for a cache folder that cannot be written.

    Libraries read these variables as they are imported, and child processes inherit them.
    """
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if _can_write(usual):
        return
    folder = _private_temporary_folder()
    os.environ["XDG_CACHE_HOME"] = str(folder)
    for variable in _SETTINGS_FOLDERS:
        os.environ.setdefault(variable, str(folder / variable.lower()))
    if "HF_HOME" not in os.environ:
        os.environ.setdefault("HF_TOKEN_PATH", str(usual / "huggingface/token"))
    _link_downloads(usual.absolute(), folder)
    _advise(
        f"{usual} cannot be written, so the cache is in {folder}. "
        "For faster runs, set XDG_CACHE_HOME to a folder that lasts."
    )


def _can_write(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    return sys.platform == "win32" or os.access(nearest, os.W_OK)


def _private_temporary_folder() -> Path:
    """The same for each of a user's commands, unless someone else has taken its name."""
    folder = Path(tempfile.gettempdir(), f"nlnet-cache-{os.getuid()}")
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    if folder.lstat().st_uid == os.getuid():
        return folder
    return Path(tempfile.mkdtemp(prefix="nlnet-cache-"))


def _link_downloads(usual: Path, folder: Path) -> None:
    """Weights that came with an image must still be found, since there may be no network."""
    for pattern in _DOWNLOADS:
        for link in folder.glob(pattern):
            if not link.exists():  # an earlier command's, whose target has gone
                link.unlink(missing_ok=True)
        with suppress(PermissionError):
            for download in usual.glob(pattern):
                link = folder / download.relative_to(usual)
                link.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    link.symlink_to(download)


def _advise(message: str) -> None:
    print(message, file=sys.stderr)  # stdout may hold a command's results
