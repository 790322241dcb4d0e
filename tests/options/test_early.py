"""A misspelt option is refused before torch loads, from lists that must match the real ones."""

import inspect
import subprocess
import sys

import pytest
from pytorch_lightning import Trainer

from nlnet.nn import block
from nlnet.nn.registry import BLOCKS
from nlnet.options import early
from nlnet.options.schema import RESERVED, TrainerOptions


def test_the_lists_are_those_of_the_blocks_and_of_lightning():
    ours = [name for name in BLOCKS if BLOCKS.module_of(name).startswith("nlnet.")]
    assert [*early.KINDS, *early.RELATIVES] == ours
    real = [block.EXTENTS, block.SUBSAMPLES, block.NORMS, block.POSITIONS]
    assert list(early.CHOICES.values()) == real
    assert {*TrainerOptions.model_fields, *RESERVED} == {*inspect.signature(Trainer).parameters}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train model.nl=gausian", "Choose from: none, gaussian"),
        ("train trainer.precision=bf16", "bf16-mixed"),
        ("train -m model.nl_extent=space,temporal", "nl_extent=temporal is not valid"),
        ("sweep variants trainer.max_epoch=2", "Did you mean trainer.max_epochs?"),
        ("evaluate run data.rot=videos", "Did you mean data.root?"),
    ],
)
def test_a_refusal_does_not_load_torch(command, message, tmp_path):
    script = "from nlnet.cli.main import main; main()"
    arguments = [sys.executable, "-X", "importtime", "-c", script, *command.split()]
    done = subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1
    assert message in done.stderr
    assert "torch" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
