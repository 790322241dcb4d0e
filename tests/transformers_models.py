"""Tiny seeded models of transformers, saved as Hugging Face would serve them."""

import json
import socket

import pytest
import torch
import transformers
from safetensors.torch import save_file

SIZE = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 8}
MEAN = [0.4, 0.5, 0.6]


def seeded(arch, frames=4, side=32):
    """The whole model, with the parts that are no backbone, and with no weight at 0 or 1."""
    torch.manual_seed(0)
    if arch == "xclip":
        mit = {"mit_hidden_size": 8, "mit_intermediate_size": 8}
        vision = SIZE | mit | {"intermediate_size": 48, "image_size": 32, "num_frames": frames}
        text = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
        config = transformers.XCLIPConfig(text_config=text, vision_config=vision, projection_dim=8)
        model = transformers.XCLIPModel(config)
    elif arch == "vjepa2":
        predictor = {"pred_hidden_size": 12, "pred_num_hidden_layers": 1}
        config = transformers.VJEPA2Config(**SIZE, **predictor, crop_size=side)
        model = transformers.VJEPA2Model(config)
    else:
        clip = {"image_size": side, "num_frames": frames, "use_mean_pooling": False}
        config = transformers.VideoMAEConfig(**SIZE, **clip, intermediate_size=48)
        model = transformers.VideoMAEForVideoClassification(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model.eval()


def publish(model, cache, monkeypatch, name="lab/tiny"):
    """Put it in a cache of Hugging Face's, and cut off the network. Returns its folder."""
    repository = cache / f"models--{name.replace('/', '--')}"
    folder = repository / "snapshots/0"
    folder.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0")
    state = model.state_dict()
    if model.config.model_type == "videomae":  # whose published files have older names
        for new, old in (("query.bias", "q_bias"), ("value.bias", "v_bias")):
            state = {key.replace(new, old): value for key, value in state.items()}
    save_file(state, folder / "model.safetensors")
    model.config.to_json_file(folder / "config.json", use_diff=False)
    for file in ("preprocessor_config.json", "video_preprocessor_config.json"):
        (folder / file).write_text(json.dumps({"image_mean": MEAN}))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(socket.socket, "connect", _refuse_the_internet)
    return folder


def _refuse_the_internet(self, address, connect=socket.socket.connect):
    if self.family in (socket.AF_INET, socket.AF_INET6):
        pytest.fail("It uses the network.")
    return connect(self, address)
