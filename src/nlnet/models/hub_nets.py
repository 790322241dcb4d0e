"""What the video networks of transformers share. The library is slow to import, so loads on use."""

from typing import Any, ClassVar

from torch import Tensor, nn

from nlnet.models.base import Layers, VideoModel
from nlnet.models.spec import TO_TOKENS
from nlnet.models.tokens import use_fast_linear


class HubBackbone(VideoModel):
    """A backbone around one encoder of transformers, `net`.

    Its layers are `layer.0` and on, and then `norm`. Its options are the values of the library's
    config that differ from `CONFIG`. `model.pretrained` fills them in from a model's config.json,
    and a checkpoint stores them, so that it needs no download.
    """

    # Only these keys pass, since a checkpoint may be a stranger's, and others can name code to run.
    CONFIG: ClassVar[dict[str, Any]]
    PROCESSOR_FILE = "preprocessor_config.json"  # which has the mean and std of the colours

    net: nn.Module

    @classmethod
    def settings(cls, options: dict[str, Any]) -> dict[str, Any]:
        """The arguments of the library's config."""
        for key, value in options.items():
            if key not in cls.CONFIG:
                raise ValueError(
                    f"arch_options has no {key}. Choose from: {', '.join(cls.CONFIG)}."
                )
            kind = type(cls.CONFIG[key])
            if type(value) is not kind and (type(value), kind) != (int, float):
                raise ValueError(f"arch_options.{key}={value} must be of type {kind.__name__}.")
        return cls.CONFIG | options | {"attn_implementation": "sdpa"}

    @classmethod
    def options_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        """From the contents of a model's config.json."""
        stated = {key: config[key] for key in cls.CONFIG if key in config}
        return {key: value for key, value in stated.items() if value != cls.CONFIG[key]}

    def cut(self, embedding: nn.Module, layers: list[nn.Module], norm: nn.Module) -> None:
        """These run the parts of `net`. They stay in a plain list, so its weights have one name."""
        use_fast_linear(self.net)
        numbered = [(f"layer.{index}", layer) for index, layer in enumerate(layers)]
        self.chain = [(TO_TOKENS, embedding), *numbered, ("norm", norm)]

    def layers(self) -> Layers:
        return self.chain

    def rename_weights(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """The published weights of the encoder, under the names that `net` has."""
        return state
