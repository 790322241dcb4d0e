"""The bounds in pyproject.toml, the pins in constraints.txt, and how `make` keeps .venv."""

import ast
import inspect
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from lightning_fabric.utilities import distributed
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import SLURMEnvironment

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {
    name: [Requirement(line) for line in lines if not line.startswith("nlnet[")]
    for name, lines in PROJECT["optional-dependencies"].items()
}
DEV = EXTRAS.pop("dev")
REQUIRED = [Requirement(line) for line in PROJECT["dependencies"]]
RUNTIME = REQUIRED + [requirement for extra in EXTRAS.values() for requirement in extra]
EXTRA_OF = {"inference/export.py": "onnx"}  # the files that may import one
LINES = (ROOT / "constraints.txt").read_text().splitlines()
PINS = [Requirement(line) for line in LINES if not line.startswith("#")]


def test_constraints_are_exact_versions_without_addresses():
    for pin in PINS:
        assert [bound.operator for bound in pin.specifier] == ["=="], pin
    assert not any("://" in line for line in LINES)


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
def test_each_dependency_has_one_pin_within_its_bounds(python, platform):
    machine = {"python_full_version": f"{python}.0", "sys_platform": platform}
    for requirement in RUNTIME + DEV:
        versions = [
            bound.version
            for pin in PINS
            if canonicalize_name(pin.name) == canonicalize_name(requirement.name)
            and (pin.marker is None or pin.marker.evaluate(machine))
            for bound in pin.specifier
        ]
        fits = [version in requirement.specifier for version in versions]
        assert fits == [True], f"{requirement} has the pins {versions}; run `make constraints`"


def test_each_dependency_has_a_lower_bound_for_make_to_try():
    for requirement in RUNTIME:
        assert ">=" in {bound.operator for bound in requirement.specifier}, requirement


def test_each_import_of_the_source_is_declared():
    providers, undeclared = packages_distributions(), []
    source = ROOT / "src/nlnet"
    for path in source.rglob("*.py"):
        file = path.relative_to(source).as_posix()
        allowed = REQUIRED + EXTRAS.get(EXTRA_OF.get(file), [])
        declared = {canonicalize_name(requirement.name) for requirement in allowed}
        for module in imports_of(path) - sys.stdlib_module_names - {"nlnet"}:
            if not declared & set(map(canonicalize_name, providers.get(module, []))):
                undeclared.append(f"{file} imports {module}")
    assert undeclared == []


def imports_of(path):
    names = []
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names.append(node.module)
    return {name.partition(".")[0] for name in names}


def test_lightning_still_has_the_private_names_that_we_replace():
    """Setting one that has gone would do nothing, and raise no error."""
    trainer = Trainer(accelerator="cpu", logger=False)
    assert callable(trainer._signal_connector.register_signal_handlers)
    assert trainer.fit_loop.epoch_loop._batches_that_stepped == 0
    assert "self._validate_srun_variables()" in inspect.getsource(SLURMEnvironment.__init__)
    assert "atexit.register(_destroy_dist_connection)" in inspect.getsource(distributed)


@pytest.mark.slow
def test_make_replaces_only_the_venv_of_another_python(tmp_path, monkeypatch):
    for name in ("MAKEFLAGS", "PYTHON"):  # or the `make` that runs these tests would choose
        monkeypatch.delenv(name, raising=False)

    def make(*arguments):
        command = ["make", "--file", ROOT / "Makefile", ".venv/pyvenv.cfg", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True).returncode

    python, package = tmp_path / ".venv/bin/python", tmp_path / ".venv/package"
    python.parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\necho another Python\n")
    python.chmod(0o755)
    package.touch()
    assert make() == 0
    assert make("PYTHON=misspelt") != 0
    assert package.exists()

    assert make(f"PYTHON={sys.executable}") == 0
    assert not package.exists()
    package.touch()
    assert make(f"PYTHON={sys.executable}") == 0
    assert package.exists()
