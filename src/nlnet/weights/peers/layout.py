"""How a codebase names the tensors of our network."""

import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

_PLACE = re.compile(r"res(\d)[._](\d+)")


@dataclass(frozen=True, kw_only=True)
class Layout:
    # Our layers' names, with "res" for any place, to theirs. There {stage} is 2 to 5, {layer} is
    # 1 to 4, and {index} counts a stage's residual blocks.
    layers: Mapping[str, str]
    # Their name for a layer's "weight", "bias", "running_mean" and so on.
    join: Callable[[str, str], str] = "{}.{}".format
    # Matches the names of what is stored among the weights but is none.
    training_state: str | None = None
    may_lack_statistics: bool = False  # frozen batch norm is stored as a scale and a shift
    may_lack_block_norm: bool = False
    may_lack_embeddings: bool = False  # it has the Gaussian form, without θ and φ
    may_lack_w_z_bias: bool = False  # where a norm follows

    def name(self, key: str) -> str | None:
        """Their name for a key of our state dict. None if their code has no such layer."""
        layer, _, field = key.replace(".w_f", ".w_f.weight").rpartition(".")
        template = self.layers.get(_PLACE.sub("res", layer))
        if template is None:
            return None
        if place := _PLACE.search(layer):
            template = template.format(stage=place[1], layer=int(place[1]) - 1, index=place[2])
        return self.join(template, field)

    def is_training_state(self, name: str) -> bool:
        return self.training_state is not None and bool(re.fullmatch(self.training_state, name))

    def names_a_stem(self, names: Container[str]) -> bool:
        return any(self.name(key) in names for key in ("conv1.weight", "bn1.weight"))
