"""X-CLIP's vision tower (Ni et al., 2022): a ViT whose frames pass messages to one another."""

from typing import Any, ClassVar

from torch import Tensor, nn

from nlnet.models.flow import BesideFlow, WithFlow
from nlnet.models.frames import to_frames
from nlnet.models.hub_nets import HubBackbone
from nlnet.models.spec import ModelSpec
from nlnet.models.streams import Features, Streams
from nlnet.models.tokens import frame_tokens, from_frame_tokens


class XClip(HubBackbone):
    """It gives transformers' last hidden state as the map, and its pooled output as the side.

    Under the flow head, a clip's frames come in pairs. The tower reads the first of each, and the
    histograms of the pairs' optical flow follow the class token's channels in the side.
    """

    CONFIG: ClassVar = {  # of microsoft/xclip-base-patch32
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "image_size": 224,
        "patch_size": 32,
        "hidden_act": "quick_gelu",
        "layer_norm_eps": 1e-5,
    }
    PART = "vision_model."

    def __init__(self, spec: ModelSpec, **options: Any) -> None:
        from transformers import XCLIPVisionConfig, XCLIPVisionModel

        super().__init__()
        net = self.net = XCLIPVisionModel(XCLIPVisionConfig(**self.settings(options)))
        layers, norm = map(Layer, net.encoder.layers), LastNorm(net.post_layernorm)
        if spec.head == "flow":
            self.cut(WithFlow(Embedding(net)), map(BesideFlow, layers), BesideFlow(norm), tube=2)
        else:
            self.cut(Embedding(net), layers, norm)

    @classmethod
    def options_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        return super().options_from(config.get("vision_config", config))

    def rename_weights(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return {key: value for key, value in state.items() if key != "embeddings.position_ids"}


class Embedding(nn.Module):
    def __init__(self, net: Any) -> None:
        super().__init__()
        self.embeddings, self.norm = net.embeddings, net.pre_layernorm

    def forward(self, clips: Tensor) -> Features:
        tokens = self.norm(self.embeddings(to_frames(clips), interpolate_pos_encoding=True))
        height, width = (side // self.embeddings.patch_size for side in clips.shape[3:])
        return from_frame_tokens(tokens, clips.shape[2], height, width)


class Layer(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Streams) -> Features:
        # It groups frames into clips by this number, and its weights suit any.
        self.layer.num_frames = x.map.shape[2]
        return from_frame_tokens(self.layer(frame_tokens(x), None), *x.map.shape[2:])


class LastNorm(nn.Module):
    """Only the class token has one."""

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, x: Streams) -> Streams:
        return Streams(x.map, self.norm(x.side.movedim(1, -1)).movedim(-1, 1))
