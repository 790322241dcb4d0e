"""What the import contracts in .importlinter cannot say."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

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
    assert imported - sys.stdlib_module_names - {"timm", "transformers"} == {"nlnet", "torch"}


@pytest.mark.slow
def test_timm_loads_only_when_it_is_used():
    script = "import sys, nlnet.options.resolve; sys.exit('timm' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


ALL_HELP = """
import contextlib, io, sys
from nlnet.cli.main import COMMANDS, main
for command in ["", *COMMANDS]:
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
    assert "example" in printed.getvalue().lower(), command
print(*sys.modules)
"""


def test_each_help_has_an_example_and_loads_nothing_slow():
    done = subprocess.run([sys.executable, "-c", ALL_HELP], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    loaded = set(done.stdout.split())
    assert "nlnet.cli.train_command" in loaded
    assert not loaded & {"torch", "pytorch_lightning", "av", "wandb", "matplotlib", "scipy"}
