"""What the import contracts in pyproject.toml cannot say."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from nlnet.cli.main import COMMANDS

SOURCE = Path(__file__).parents[1] / "src/nlnet"


@pytest.mark.parametrize("package", ["nn", "models"])
def test_the_networks_import_only_torch(package):
    imported = set()
    for path in (SOURCE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names - {"timm"} == {"nlnet", "torch"}


def test_timm_loads_only_when_it_is_used():
    script = "import sys, nlnet.options.resolve; sys.exit('timm' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_an_example_and_loads_nothing_slow(command):
    script = "import sys; from nlnet.cli.main import main; main()"
    arguments = [sys.executable, "-X", "importtime", "-c", script, *command.split(), "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "example" in done.stdout.lower()
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "nlnet.cli.main" in loaded
    assert not loaded & {"torch", "pytorch_lightning", "av", "wandb", "matplotlib", "scipy"}
