"""VideoMAE's encoder (Tong et al., 2022): a ViT over tubes of frames, with fixed positions."""

import re
from typing import Any, ClassVar

from torch import Tensor, nn

from nlnet.models.hub_nets import HubBackbone
from nlnet.models.tokens import OnClipTokens, from_clip_tokens


class VideoMae(HubBackbone):
    CONFIG: ClassVar = {  # transformers' defaults, a ViT-B
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "image_size": 224,
        "num_frames": 16,
        "patch_size": 16,
        "tubelet_size": 2,
        "qv_bias": True,
        "use_mean_pooling": True,  # in which case the encoder has no last norm
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-12,
    }

    def __init__(self, **options: Any) -> None:
        from transformers import VideoMAEConfig, VideoMAEModel

        super().__init__()
        net = self.net = VideoMAEModel(VideoMAEConfig(**self.settings(options)))
        norm = OnClipTokens(net.layernorm or nn.Identity())
        self.cut(Embedding(net.embeddings), [*map(OnClipTokens, net.encoder.layer)], norm)

    @classmethod
    def options_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        return super().options_from({"qv_bias": config.get("qkv_bias", True)} | config)

    def rename_weights(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        names = {"q_bias": "query.bias", "v_bias": "value.bias"}
        return {re.sub("[qv]_bias$", lambda old: names[old[0]], k): v for k, v in state.items()}


class Embedding(nn.Module):
    def __init__(self, embeddings: Any) -> None:
        super().__init__()
        self.embeddings, self.config = embeddings, embeddings.config

    def forward(self, clips: Tensor) -> Tensor:
        side, frames = self.config.image_size, self.config.num_frames
        if clips.shape[2] > frames or clips.shape[3:] != (side, side):
            raise ValueError(f"VideoMAE takes up to {frames} frames of {side}×{side} pixels.")
        tokens = self.embeddings.patch_embeddings(clips.transpose(1, 2))
        # The positions of a shorter clip are the first of a longer one's.
        positions = self.embeddings.position_embeddings[:, : tokens.shape[1]].to(tokens)
        patches = side // self.config.patch_size
        return from_clip_tokens(tokens + positions, patches, patches)
