"""What the video networks of transformers share. The library is slow to import, so loads on use."""

from collections.abc import Iterable
from typing import Any, ClassVar

from torch import Tensor, nn

from nlnet.models.base import Layers, VideoModel
from nlnet.models.spec import TO_TOKENS
from nlnet.models.streams import Features
from nlnet.models.tokens import use_fast_linear
from nlnet.nn.options import check_choice


class HubBackbone(VideoModel):
    """A backbone around one encoder of transformers, `net`.

    Its layers are `layer.0` and on, and then `norm`. Its options are the values of the library's
    config that differ from `CONFIG`. `model.pretrained` fills them in from a model's config.json,
    and a checkpoint stores them, so that it needs no download.
    """

    # Only these keys pass, since a checkpoint may be a stranger's, and others can name code to run.
    CONFIG: ClassVar[dict[str, Any]]
    PROCESSOR_FILE = "preprocessor_config.json"  # which has the mean and std of the colours
    PART = ""  # how the names of the encoder's weights begin, if the rest is not worth downloading

    net: nn.Module

    @classmethod
    def settings(cls, options: dict[str, Any]) -> dict[str, Any]:
        """The arguments of the library's config."""
        from transformers.activations import ACT2FN

        for key, value in options.items():
            if key not in cls.CONFIG:
                raise ValueError(
                    f"arch_options has no {key}. Choose from: {', '.join(cls.CONFIG)}."
                )
            kind = type(cls.CONFIG[key])
            if type(value) is not kind and (type(value), kind) != (int, float):
                raise ValueError(f"arch_options.{key}={value} must be of type {kind.__name__}.")
            if key == "hidden_act":
                check_choice("arch_options.hidden_act", value, list(ACT2FN))
        return cls.CONFIG | options | {"attn_implementation": "sdpa"}

    @classmethod
    def options_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        """From the contents of a model's config.json."""
        stated = {key: config[key] for key in cls.CONFIG if key in config}
        return {key: value for key, value in stated.items() if value != cls.CONFIG[key]}

    def cut(
        self, embedding: nn.Module, layers: Iterable[nn.Module], norm: nn.Module, tube: int = 1
    ) -> None:
        """These run the parts of `net`. They stay in a plain list, so its weights have one name.

        The embedding takes `tube` frames at a time, unless the config says how many.
        """
        use_fast_linear(self.net)
        numbered = [(f"layer.{index}", layer) for index, layer in enumerate(layers)]
        config: Any = self.net.config
        checked = WholePatches(embedding, config.patch_size, getattr(config, "tubelet_size", tube))
        self.chain = [(TO_TOKENS, checked), *numbered, ("norm", norm)]

    def layers(self) -> Layers:
        return self.chain

    def rename_weights(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """The published weights of the encoder, under the names that `net` has."""
        return state


class WholePatches(nn.Module):
    """Refuses a clip whose last rows, columns or frames the embedding would drop."""

    def __init__(self, embedding: nn.Module, patch: int, tube: int) -> None:
        super().__init__()
        self.embedding, self.patch, self.tube = embedding, patch, tube

    def forward(self, clips: Tensor) -> Features:
        _check_multiple("recipe.frames", clips.shape[2], self.tube)
        for side in clips.shape[3:]:
            _check_multiple("recipe.crop and recipe.test_size", side, self.patch)
        return self.embedding(clips)


def _check_multiple(options: str, size: int, step: int) -> None:
    if size % step:
        below = size - size % step
        nearest = f"{below} or {below + step}" if below else step
        raise ValueError(f"Set {options} to a multiple of {step}, such as {nearest}.")
