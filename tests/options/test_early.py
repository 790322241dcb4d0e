"""A misspelt option is refused before torch loads, from lists that must match the real ones."""

import inspect
import subprocess
import sys

from pytorch_lightning import Trainer

from nlnet.nn import block
from nlnet.nn.registry import BLOCKS
from nlnet.options import early
from nlnet.options.schema import RESERVED, TrainerOptions


def test_the_lists_are_those_of_the_blocks_and_of_lightning():
    ours = [name for name in BLOCKS if BLOCKS.module_of(name).startswith("nlnet.")]
    assert [*early.KINDS, *early.RELATIVES, *early.CONTROLS] == ours
    real = [block.EXTENTS, block.SUBSAMPLES, block.NORMS, block.POSITIONS]
    assert list(early.CHOICES.values()) == real
    assert {*TrainerOptions.model_fields, *RESERVED} == {*inspect.signature(Trainer).parameters}


REFUSALS = {
    "train model.nl=gausian": "Choose from: none, gaussian",
    "train trainer.precision=bf16": "bf16-mixed",
    "train data=folder model.frozen_bn=true": "with model=c2d_r18",
    "train -m model.nl_extent=space,temporal": "nl_extent=temporal is not valid",
    "sweep variants trainer.max_epoch=2": "Did you mean trainer.max_epochs?",
    "evaluate run data.rot=videos": "Did you mean data.root?",
}
RUN_EACH = """
import sys
from nlnet.cli.main import main
for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as stop:
        print(repr(stop.code))
    assert "torch" not in sys.modules, command
"""


def test_a_refusal_does_not_load_torch(tmp_path):
    arguments = [sys.executable, "-c", RUN_EACH, *REFUSALS]
    done = subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for line, message in zip(done.stdout.splitlines(), REFUSALS.values(), strict=True):
        assert message in line
