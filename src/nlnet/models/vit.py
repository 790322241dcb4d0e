"""A plain vision transformer of timm, such as DINOv2, run on each frame."""

from typing import Any

import torch
from torch import Tensor, nn

from nlnet.models.base import Layers
from nlnet.models.frames import EachFrame
from nlnet.models.timm_nets import TimmBackbone, create_network
from nlnet.nn.fast.precision import linear, under_autocast

SIDE = 224  # the image size of the stored position embeddings; timm interpolates for any other


class VisionTransformer(TimmBackbone):
    """One stage, `vit`, which gives the last layer's patch tokens as a map.

    It cannot be cut further, since its class token has no place in a map.
    """

    def __init__(self, network: str) -> None:
        import timm

        with torch.device("meta"):
            if not isinstance(create_network(network), timm.models.VisionTransformer):
                raise ValueError(
                    f"arch=vit takes a plain vision transformer, and {network} is not one. "
                    "For a convolutional network, set model=timm."
                )
        super().__init__(network, img_size=SIDE, dynamic_img_size=True, dynamic_img_pad=True)
        for layer in self.net.blocks.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = FastLinear

    def layers(self) -> Layers:
        yield "vit", EachFrame(Patches(self.net))

    def resize_weights(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        from timm.models.vision_transformer import checkpoint_filter_fn

        return checkpoint_filter_fn(state, self.net)  # which resizes the position embeddings


class Patches(nn.Module):
    """Images [N, 3, H, W] -> [N, C, H / patch, W / patch]."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.net.forward_features(images)[:, self.net.num_prefix_tokens :]
        grid = self.net.patch_embed.dynamic_feat_size(images.shape[2:])
        return tokens.unflatten(1, grid).movedim(-1, 1)


class FastLinear(nn.Linear):
    """Nearly all of a transformer's work is here, so it takes the kernel that our blocks take."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if under_autocast(x) else linear(x, self.weight, self.bias)
