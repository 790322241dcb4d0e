"""Which features of a frozen run later runs may reuse."""

import sys

import pytest
import torch

from checkpoints import write_checkpoint
from nlnet import load_model
from runs import nlnet, write_classes


@pytest.mark.slow
def test_an_edit_of_what_a_users_transform_imports_gives_new_features(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "late_transform.py").write_text(
        "class Dim:\n"
        "    def __call__(self, clip):\n"
        "        from late_helper import DIVISOR\n"
        "        return clip // DIVISOR\n"
    )
    options = f"""data=folder data.root={write_classes(tmp_path / "videos", videos=4)}
        model=checkpoint model.pretrained={write_checkpoint(tmp_path / "start.ckpt")} recipe=frozen
        recipe.crop=32 recipe.short_side=[32,32] recipe.test_size=32 recipe.batch_size=3
        recipe.epochs=1 data.workers=0 trainer.accelerator=cpu""".split()
    options.append("recipe.transforms=[{_target_:late_transform.Dim}]")

    def weights_after(name, divisor):
        (tmp_path / "late_helper.py").write_text(f"DIVISOR = {divisor}\n")
        sys.modules.pop("late_helper", None)
        nlnet("train", *options, f"run_dir={name}")
        return load_model(name).state_dict()

    weights_after("first", 1)
    edited = weights_after("edited", 10)
    monkeypatch.setenv("NLNET_CACHE_GB", "0")
    torch.testing.assert_close(edited, weights_after("uncached", 10), rtol=0, atol=0)
