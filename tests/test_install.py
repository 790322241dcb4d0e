"""The bounds in pyproject.toml, the pins in constraints.txt, and how `make` keeps .venv."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RUNTIME = [Requirement(line) for line in PROJECT["dependencies"]]
DEV = [Requirement(line) for line in PROJECT["optional-dependencies"]["dev"]]
LINES = (ROOT / "constraints.txt").read_text().splitlines()
PINS = [Requirement(line) for line in LINES if not line.startswith("#")]


def test_constraints_are_exact_versions_without_addresses():
    for pin in PINS:
        assert [bound.operator for bound in pin.specifier] == ["=="], pin
    assert not any("://" in line for line in LINES)


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
@pytest.mark.parametrize("platform", ["linux", "darwin"])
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
