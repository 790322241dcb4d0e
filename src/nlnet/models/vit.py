"""A plain vision transformer of timm, such as DINOv2, run on each frame."""

from typing import Any

from torch import Tensor, nn

from nlnet.models.base import Layers
from nlnet.models.frames import to_frames
from nlnet.models.spec import TO_TOKENS, ModelSpec
from nlnet.models.streams import Features, Streams, map_of
from nlnet.models.timm_nets import TimmBackbone, is_plain_transformer, plan_layers
from nlnet.models.tokens import frame_tokens, from_frame_tokens, use_fast_linear

SIDE = 224  # the image size of the stored position embeddings; timm interpolates for any other


class VisionTransformer(TimmBackbone):
    """Its layers are `layer.0` and on, and then `vit`, the last norm.

    The patch tokens are the map, and the class token and any registers travel beside it. With
    `class_token`, the head gets the class token too.
    """

    def __init__(
        self, network: str, class_token: bool = False, spec: ModelSpec | None = None
    ) -> None:
        _check_network(network)
        size = {} if spec and spec.native_positions else {"img_size": SIDE}
        super().__init__(network, dynamic_img_size=True, dynamic_img_pad=True, **size)
        net = self.net
        if class_token and not net.has_class_token:
            raise ValueError(f"arch_options.class_token needs one, and {network} has none.")
        use_fast_linear(net.blocks)
        # timm's pooling never runs, and DDP would wait for its gradients.
        for parameter in self._pooling():
            parameter.requires_grad_(False)

        # In a plain list, so that the weights keep timm's names.
        self.chain = [
            (TO_TOKENS, Embedding(net)),
            *((f"layer.{index}", OnFrameTokens(block)) for index, block in enumerate(net.blocks)),
            ("vit", LastNorm(net.norm, class_token)),
        ]

    def layers(self) -> Layers:
        return self.chain

    def idle_parameters(self) -> set[nn.Parameter]:
        # A run of 0.3.0 that trained the whole transformer has them in its optimiser's state.
        trains_whole = all(each.requires_grad for each in self.net.patch_embed.parameters())
        return self._pooling() if trains_whole else set()

    def _pooling(self) -> set[nn.Parameter]:
        parts = filter(None, (self.net.attn_pool, self.net.fc_norm))
        return {parameter for part in parts for parameter in part.parameters()}

    def resize_weights(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        from timm.models.vision_transformer import checkpoint_filter_fn

        return checkpoint_filter_fn(state, self.net)  # which resizes the position embeddings


def _check_network(network: str) -> None:
    if is_plain_transformer(network):
        return
    try:
        plan_layers(network)
        remedy = "For this network, set model=timm."
    except ValueError:
        remedy = "Choose one such as timm/vit_base_patch14_dinov2.lvd142m."
    raise ValueError(f"arch=vit takes timm's VisionTransformer, and {network} is not one. {remedy}")


class Embedding(nn.Module):
    """All that comes before the first layer: clips [B, 3, T, H, W] -> tokens."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.patch_embed, self.norm_pre = net.patch_embed, net.norm_pre
        self.add_positions = net._pos_embed
        # The class token and the positions, which timm keeps on the network itself.
        self._parameters = net._parameters

    def forward(self, clips: Tensor) -> Features:
        patches = self.patch_embed(to_frames(clips))  # [B·T, H', W', C]
        tokens = self.norm_pre(self.add_positions(patches))
        return from_frame_tokens(tokens, clips.shape[2], *patches.shape[1:3])


class OnFrameTokens(nn.Module):
    """Runs a module that maps each frame's tokens [B·T, N, C] to the same."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Features) -> Features:
        return from_frame_tokens(self.layer(frame_tokens(x)), *map_of(x).shape[2:])


class LastNorm(OnFrameTokens):
    def __init__(self, norm: nn.Module, class_token: bool) -> None:
        super().__init__(norm)
        self.class_token = class_token

    def forward(self, x: Features) -> Features:
        x = super().forward(x)
        if self.class_token and isinstance(x, Streams):
            return Streams(x.map, x.side[..., :1])  # without the registers
        return map_of(x)
