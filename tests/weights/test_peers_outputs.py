"""Imported stand-ins against the log-probabilities that the peers computed from them."""

import json
import runpy

import pytest
import torch

import nlnet
from nlnet.cli.import_command import main

CASES = {
    "slowfast_i3d_nl_r50": ["--from", "slowfast"],
    "slowfast_caffe2_i3d_nl_r50": ["--from", "slowfast"],
    "mmaction2_i3d_embedded_gaussian_r50": ["--from", "mmaction2", "--nl", "embedded_gaussian"],
    "mmaction2_i3d_dot_product_r50": ["--from", "mmaction2", "--nl", "dot_product"],
}


@pytest.mark.parametrize("name", CASES)
def test_imported_model_gives_the_peers_log_probabilities(name, shared, tmp_path):
    standin = runpy.run_path(str(shared / "peers" / "standin.py"))
    case = json.loads((shared / "peers" / f"{name}.json").read_text())
    theirs, ours = tmp_path / "theirs", tmp_path / "ours.ckpt"
    standin["write"](case, theirs)
    main([*CASES[name], str(theirs), str(ours)])
    model = nlnet.load_model(ours)
    for path in (theirs, ours):  # pytest would keep these 300 MB
        path.unlink()

    assert model.preprocessing.frames == case["frames"]
    for size in (224, 256):
        with torch.inference_mode():
            found = model(standin["clip"](case["frames"], size).float()).log_softmax(-1)[0]
        difference = (found - torch.tensor(case["log_probabilities"][str(size)])).abs().max()
        print(f"{name} at {size}: largest difference {difference:.1e}")
        assert difference < 1e-4
