"""What a network is, in plain values. Checkpoints and results store it, and tables read it."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from nlnet.models.geometry import GEOMETRIES
from nlnet.nn.options import KINDS, check_choice

RESNETS = ("c2d", "i3d", "i3d_3x3x3", "tsm", "slow")
# These two keep every frame to the end, whatever geometry a recipe has.
UNPOOLED, UNPOOLED_GEOMETRY = ("tsm", "slow"), "slowfast_nopool"
FROM_TIMM = ("timm", "vit")
TRANSFORMERS = ("vit", "xclip", "vjepa2", "videomae")
TO_TOKENS = "to_tokens"  # a transformer's first layer, which is in no stage
FRAME_POOL = "frame_pool"  # a last layer that leaves one vector a frame, and is in no stage
CLIP_POOL = "clip_pool"  # likewise, one vector a clip
WITH_SHIFT = " with shift"
# The fields that nobody chooses.
FILLED_IN = ("channels", "side_channels", "plugins", "timm_cut", "native_positions")
STAGES = ("res2", "res3", "res4", "res5")
# The residual blocks in each stage, by depth.
DEPTHS = {
    10: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
}


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """Everything that decides what a network computes from its weights.

    None marks an option that this backbone or block does not have. A field that is added later
    needs a default that gives the earlier behaviour, since stored specs lack it.
    """

    arch: str = "c2d"
    depth: int | None = 50
    width: int | None = 64  # conv1's channels
    geometry: str | None = "paper"
    num_classes: int = 400
    multi_label: bool = False
    head: str = "mean"  # the paper's, "motion" or "flow"
    dropout: float = 0.5
    frozen_bn: bool = False
    train_crop: int | None = None  # larger inputs are tested fully convolutionally
    nl: str | list[str] = "none"  # a kind, or one for each place
    nl_at: Any = None  # a stage, a named placement or a list of places; None is the usual stage
    nl_extent: str | None = "spacetime"
    nl_subsample: str | None = "before"
    nl_scale: bool | None = True
    nl_norm: str | None = "batch"
    nl_position: str | None = "none"
    arch_options: dict[str, Any] = field(default_factory=dict)
    nl_options: dict[str, Any] = field(default_factory=dict)  # by kind, if `nl` is a list
    # For clips above 224 pixels, arch=vit keeps its position embeddings at their published size.
    native_positions: bool = False
    # `complete` fills in these four.
    channels: dict[str, int] = field(default_factory=dict)  # after each layer, unless a ResNet
    side_channels: dict[str, int] = field(default_factory=dict)  # of the layers with `Streams`
    plugins: list[str] = field(default_factory=list)  # the modules of a user's block or backbone
    # The paths of the modules in each layer of arch=timm, so that a change in timm moves no block.
    timm_cut: dict[str, Any] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        check_choice("head", self.head, ("mean", "motion", "flow"))
        if self.head == "flow" and self.arch != "xclip":
            raise ValueError("head=flow is for model=xclip. Set model.head=motion or mean.")
        if self.arch in RESNETS:
            check_choice("depth", self.depth, DEPTHS)
            if self.arch in UNPOOLED:
                self._set("geometry", None)
            else:
                check_choice("geometry", self.geometry, GEOMETRIES)
            if self.arch == "i3d_3x3x3" and not self.bottleneck:
                self._set("arch", "i3d")  # a basic block has one way to be inflated
        else:
            for name in ("depth", "width", "geometry"):
                self._set(name, None)
        stages = list(self.stages)
        if stages:
            if self.nl_at is None:
                # After the last layer, a block needs only cached features, and trains in seconds.
                is_last = self.arch in ("vit", "xclip")
                self._set("nl_at", stages[-1] if is_last else _second_to_last(stages))
            resolve_places(self.nl_at, self.stages)  # which refuses places that do not exist
            if not isinstance(self.nl, str):
                self._pair_kinds_with_places()

    def _pair_kinds_with_places(self) -> None:
        """Give the network one spelling: places in its order, and a list only if kinds differ."""
        wanted = self.nl_at if isinstance(self.nl_at, list | tuple) else [self.nl_at]
        places = [place for item in wanted for place in resolve_places(item, self.stages)]
        if len(self.nl) != len(places):
            raise ValueError(
                f"nl=[{','.join(self.nl)}] must give one kind for each place of model.nl_at, "
                f"which has {len(places)}: {', '.join(places)}."
            )
        given = dict(zip(places, self.nl, strict=True))
        blocks = {name: given[name] for name in self.layers if given.get(name, "none") != "none"}
        self._set("nl_at", list(blocks) or self.nl_at)
        if len(self.kinds) > 1:
            self._set("nl", list(blocks.values()))
        else:
            (kind,) = self.kinds or ["none"]
            self._set("nl_options", self.options_of(kind))
            self._set("nl", kind)

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)  # the class is frozen

    def __str__(self) -> str:
        backbone = self.name
        if self.depth:
            backbone += f" ResNet-{self.depth}"
        if self.geometry:
            backbone += f", geometry {self.geometry}"
        if self.frozen_bn:
            backbone += ", frozen batch norm"
        if self.head != "mean":
            backbone += f", {self.head} head"
        if not self.places:
            return f"{backbone}. Non-local blocks: none."
        blocks = []
        for kind in self.kinds:
            text = kind
            if kind in KINDS and self.nl_extent:
                text += f" over {self.nl_extent}"
            if kind in KINDS and self.nl_position == "time":
                text += " with positions in time"
            places = [place for place, each in self.blocks.items() if each == kind]
            blocks.append(f"{text}, after {', '.join(places)}")
        return f"{backbone}. Non-local blocks: {'; '.join(blocks)}."

    @property
    def name(self) -> str:
        """The backbone, for people. One of timm's goes by its own name."""
        if self.arch not in FROM_TIMM:
            return self.arch
        shift = WITH_SHIFT if self.arch_options.get("shift") else ""
        token = " with class token" if self.arch_options.get("class_token") else ""
        return f"{self.arch_options.get('network')}{shift}{token}"

    @property
    def bottleneck(self) -> bool:
        return self.depth in (50, 101)

    def block_arch(self, stage: str, index: int) -> str:
        """How a ResNet's residual block reaches across frames. As "c2d", it does not."""
        if self.arch == "slow":
            return "i3d" if stage in ("res4", "res5") else "c2d"
        if self.arch == "tsm":
            return "c2d" if self.depth == 101 and index % 2 else "tsm"
        # The released I3D inflates these: res2 111, res3 1010, res4 1010…, res5 010.
        if stage == "res2":
            return self.arch
        first_inflated = 1 if stage == "res5" else 0
        return self.arch if index % 2 == first_inflated else "c2d"

    @property
    def layers(self) -> dict[str, int]:
        """The layers that a block can follow, such as "res4.3", with the channels after each."""
        if self.arch not in RESNETS:
            return self.channels
        assert self.depth is not None
        assert self.width is not None
        return {
            f"{stage}.{index}": self.width * 2**number * (4 if self.bottleneck else 1)
            for number, stage in enumerate(STAGES)
            for index in range(DEPTHS[self.depth][number])
        }

    @property
    def last_channels(self) -> tuple[int, int]:
        """What the head receives: the channels of the last map, and of its side or else 0."""
        name, channels = [*self.layers.items()][-1]
        return channels, self.side_channels.get(name, 0)

    @property
    def stages(self) -> dict[str, list[str]]:
        """The layers of each stage, which is the part of their names before a dot."""
        stages: dict[str, list[str]] = {}
        for name in self.layers:
            if name not in (TO_TOKENS, FRAME_POOL, CLIP_POOL):
                stages.setdefault(name.partition(".")[0], []).append(name)
        return stages

    @property
    def places(self) -> list[str]:
        """The layers that a block follows."""
        return [] if self.nl == "none" else resolve_places(self.nl_at, self.stages)

    @property
    def blocks(self) -> dict[str, str]:
        """The kind of block at each place."""
        if isinstance(self.nl, str):
            return dict.fromkeys(self.places, self.nl)
        return dict(zip(self.places, self.nl, strict=True))

    @property
    def kinds(self) -> list[str]:
        return distinct_kinds(self.nl)

    def options_of(self, kind: str) -> dict[str, Any]:
        """The part of `nl_options` that is for this kind of block."""
        by_kind = {self.nl: self.nl_options} if isinstance(self.nl, str) else self.nl_options
        return by_kind.get(kind, {})

    @property
    def frame_step(self) -> int:
        """The network reads every `frame_step`-th frame of a clip, and no other."""
        return GEOMETRIES[str(self.geometry)].conv1_time_stride if self.arch == "c2d" else 1

    @property
    def averages_logits(self) -> bool:
        return self.geometry is not None and GEOMETRIES[self.geometry].averages_logits

    def going_on_from(self, stored: "ModelSpec") -> "ModelSpec":
        """For a run that has begun as `stored`, which another release may have filled in."""
        if stored.timm_cut:  # today's timm might cut the network elsewhere
            return stored
        return replace(self, native_positions=stored.native_positions)

    def choices(self) -> dict[str, Any]:
        """The options that have an effect on this network, by dotted key."""
        values = asdict(self)
        for key in ("num_classes", "multi_label", "train_crop", *FILLED_IN):
            del values[key]
        arch_options = values.pop("arch_options")
        del values["nl_options"]
        values["nl_at"] = self.places
        if self.arch in FROM_TIMM:
            values["arch"], arch_options = self.name, {}
        if self.head == "mean":
            del values["head"]
        if "embedded_gaussian" not in self.kinds:
            del values["nl_scale"]

        choices = {key: value for key, value in values.items() if value is not None}
        for name, value in arch_options.items():
            choices[f"arch_options.{name}"] = value
        for kind in self.kinds:
            section = "nl_options" if isinstance(self.nl, str) else f"nl_options.{kind}"
            for name, value in self.options_of(kind).items():
                choices[f"{section}.{name}"] = value
        if not self.places:
            return {key: value for key, value in choices.items() if not key.startswith("nl_")}
        return choices


def distinct_kinds(nl: str | list[str]) -> list[str]:
    kinds = [nl] if isinstance(nl, str) else nl
    return [kind for kind in dict.fromkeys(kinds) if kind != "none"]


def _second_to_last(names: list[str]) -> str:
    """Or the only one."""
    return names[-2] if len(names) > 1 else names[0]


def resolve_places(nl_at: Any, stages: dict[str, list[str]]) -> list[str]:
    """The layers that `nl_at` names, in network order."""
    valid = [name for layers in stages.values() for name in layers]
    named = _named_placements(stages)
    wanted = nl_at if isinstance(nl_at, list | tuple) else [nl_at]
    places = [place for item in wanted for place in named.get(str(item), [str(item)])]

    if not places or any(place not in valid for place in places):
        ranges = ", ".join(f"{s[0]} to {s[-1]}" if len(s) > 1 else s[0] for s in stages.values())
        raise ValueError(
            f"nl_at={nl_at} does not fit this network. Choose from: {', '.join(named)}, "
            f"or a list of places such as [{valid[0]},{valid[-1]}] from {ranges}."
        )
    if len(set(places)) < len(places):
        raise ValueError(f"nl_at={nl_at} names a place twice. Give each place once.")
    return [place for place in valid if place in places]


def _named_placements(stages: dict[str, list[str]]) -> dict[str, list[str]]:
    # The paper puts a single block right before a stage's last residual block.
    named = {stage: [_second_to_last(layers)] for stage, layers in stages.items()}
    middle = list(stages.values())[-3:-1] or list(stages.values())  # res3 and res4
    if len(middle) < 2 or len(middle[0]) != 4 or len(middle[1]) not in (6, 23):
        # No room for five or ten, so the paper's rules for them: every other block, and every one.
        every = [name for layers in middle for name in layers]
        return named | {"sparse": every[1::2] if len(middle[0]) > 1 else every[:1], "dense": every}

    res3, res4 = middle
    five, ten = [1, 3, 5], [0, 1, 2, 3, 4, 5]
    if len(res4) > 6:
        # The five are the authors' release. The paper gives no ten, so we add one before each.
        five, ten = [6, 13, 20], [2, 6, 9, 13, 16, 20]
    named["5"] = [*res3[1::2], *(res4[index] for index in five)]
    named["10"] = [*res3, *(res4[index] for index in ten)]
    return named | {"sparse": named["5"], "dense": named["10"]}
