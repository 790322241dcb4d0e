"""V-JEPA 2's encoder (Assran et al., 2025): a ViT over tubes of frames, with rotary positions."""

from typing import Any, ClassVar

from torch import Tensor, nn

from nlnet.models.hub_nets import HubBackbone
from nlnet.models.tokens import OnClipTokens, clip_tokens, from_clip_tokens


class VJepa2(HubBackbone):
    CONFIG: ClassVar = {  # of facebook/vjepa2-vitl-fpc64-256
        "hidden_size": 1024,
        "mlp_ratio": 4.0,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "patch_size": 16,
        "tubelet_size": 2,
        "qkv_bias": True,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-6,
    }
    PROCESSOR_FILE = "video_preprocessor_config.json"

    def __init__(self, **options: Any) -> None:
        from transformers.models.vjepa2.modeling_vjepa2 import VJEPA2Config, VJEPA2Encoder

        super().__init__()
        net = self.net = VJEPA2Encoder(VJEPA2Config(**self.settings(options)))
        self.cut(Embedding(net.embeddings), [*map(Layer, net.layer)], OnClipTokens(net.layernorm))


class Embedding(nn.Module):
    def __init__(self, embeddings: Any) -> None:
        super().__init__()
        self.embeddings = embeddings

    def forward(self, clips: Tensor) -> Tensor:
        height, width = (side // self.embeddings.patch_size for side in clips.shape[3:])
        if height != width:
            raise ValueError("V-JEPA 2 takes square frames.")
        return from_clip_tokens(self.embeddings(clips.transpose(1, 2)), height, width)


class Layer(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        # It finds a token's frame, row and column from this, which is else the config's crop_size.
        self.layer.attention.grid_size = x.shape[4]
        return from_clip_tokens(self.layer(clip_tokens(x))[0], *x.shape[3:])
