"""A command's output file: checked before the work, and written whole or not at all."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nlnet.errors import InputError


@contextmanager
def whole_file(
    path: Path, suffixes: Collection[str], *, inputs: Iterable[str], overwrite: bool
) -> Iterator[Path]:
    """A scratch path beside `path`, which takes its place if the `with` block ends well."""
    try:
        _check(path, suffixes, inputs, overwrite)
        if not path.parent.exists():  # for a file there, mkdir would only say "File exists"
            path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".nlnet-", dir=path.parent) as scratch:
            partial = Path(scratch, f"partial{path.suffix.lower()}")
            yield partial
            partial.replace(path)
    except BrokenPipeError:  # of the terminal, not of this file
        raise
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror or error}). Choose another --out."
        ) from error


def _check(path: Path, suffixes: Collection[str], inputs: Iterable[str], overwrite: bool) -> None:
    if path.is_dir():
        example = path / f"result{next(iter(suffixes))}"
        raise InputError(f"--out {path} is a folder. Name a file, such as {example}.")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--out {path} must end in {' or '.join(suffixes)}.")
    if not os.path.lexists(path):
        return
    if path.exists() and any(os.path.exists(name) and path.samefile(name) for name in inputs):
        raise InputError(f"--out {path} is one of the inputs. Choose another name.")
    if not overwrite:
        raise InputError(f"{path} already exists. Choose another --out, or add --overwrite.")
