"""Running a trained network with one ability taken from a block, or with its frames reordered."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import dropwhile, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nlnet.data.clips import Views
from nlnet.inference.block_statistics import (
    Unavailable,
    frames_in_reach,
    share_of_output,
    weight_statistics,
)
from nlnet.inference.views import PIXELS_PER_PASS, pool_logits
from nlnet.models.base import VideoModel, block_key
from nlnet.models.streams import Streams, run_layer
from nlnet.nn.attention import NoWeights, shallow_copy
from nlnet.nn.block import NonLocalBlock
from nlnet.nn.relatives import Disentangled, DoubleAttention, GlobalContext

ALL_BLOCKS = "all blocks"
ORDERS = ("frames reversed", "frames shuffled")
PAIRS = 16  # of queries, drawn for each block in each forward pass
MOST_CLIPS = 32  # in a forward pass, which small videos share


class Uniform(nn.Module):
    """The block with each query's weights replaced by their mean, which keeps their sum."""

    def __init__(self, block: Any, x: Tensor) -> None:
        super().__init__()
        self.block = block
        known = type(block) in (Disentangled, DoubleAttention, GlobalContext)
        if not known and not hasattr(block, "with_uniform_weights"):
            shows = hasattr(block, "attention")
            raise Unavailable("it has no with_uniform_weights(x)" if shows else "it has no weights")

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        if hasattr(block, "with_uniform_weights"):
            return block.with_uniform_weights(x.contiguous())  # as a user's `forward` gets it
        if isinstance(block, GlobalContext):
            with block.w.register_forward_hook(lambda *call: torch.zeros_like(call[2])):
                return block(x)
        # Σ_j mean(w_i) g_j = Σ_j w_ij mean(g), so average the values, and store no pair.
        with block.g.register_forward_hook(_average_over_positions):
            return block(x)


def _average_over_positions(layer: nn.Module, inputs: Any, g: Tensor) -> Tensor:
    return g.mean(1, keepdim=True).expand_as(g).contiguous()  # [B, N, D]


class WithinFrame(nn.Module):
    """The block with each position attending only to its frame."""

    def __init__(self, block: Any, x: Tensor) -> None:
        super().__init__()
        if frames_in_reach(block, x.shape[2]) == 1:
            raise Unavailable("it sees one frame already")
        self.block = block
        # A non-local block is regrouped, since its frames must keep their places in time.
        self.is_regrouped = type(block).forward is NonLocalBlock.forward
        if self.is_regrouped:
            self.block = shallow_copy(block)
            self.block.group_frames = 1
            if block.extent == "time":  # which leaves a position only itself
                self.block.group = lambda x: block.group(x).flatten(0, 1)[:, None]

    def forward(self, x: Tensor) -> Tensor:
        if self.is_regrouped:
            return self.block(x)
        frames = x.transpose(1, 2).flatten(0, 1)[:, :, None]  # each a clip of its own
        return self.block(frames).squeeze(2).unflatten(0, (len(x), -1)).transpose(1, 2)


REPLACEMENTS = {"off": nn.Identity, "uniform weights": Uniform, "cut to the frame": WithinFrame}


@dataclass
class Intervention:
    """An intervention and its scores, in percent. One with a `note` was skipped."""

    block: str  # the layer that it follows, ALL_BLOCKS, or "" where no block is touched
    intervention: str
    note: str = ""
    replacements: dict[str, nn.Module] = field(default_factory=dict)  # by the key of their block
    score: float | None = None
    change: float | None = None
    interval: tuple[float, float] | None = None
    answers_changed: int | None = None
    loss: float | None = None


class IntervenedNetwork:
    """A network under each intervention of `rows`.

    `totals[block, statistic]` gathers the sum and the count of that statistic's samples.
    """

    def __init__(self, model: VideoModel) -> None:
        self.model, self.spec, self.preprocessing = model, model.spec, model.preprocessing
        self.device = next(model.parameters()).device
        self.blocks = {place: model.non_local[block_key(place)] for place in model.spec.places}
        self.chain = list(model.with_blocks(model.layers()))
        self.frames_read = math.ceil(self.preprocessing.frames / self.spec.frame_step)
        pixels = self.preprocessing.frames * self.preprocessing.test_size**2
        self.clips_per_pass = min(max(PIXELS_PER_PASS // pixels, 1), MOST_CLIPS)
        self.rng = np.random.default_rng(0)
        self.notes: dict[str, str] = {}  # why a block has no statistics of its weights
        self.totals: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(2))
        self.sides: dict[str, Tensor] = {}  # what went round each block in the last pass
        self.rows = self._plan()

    def scores(self, videos: list[tuple[str, Views]]) -> Iterator[Tensor]:
        """What `score_views` gives for each named video, in each row that runs: [rows, classes]."""
        remaining = ((name, clip) for name, views in videos for clip in views.cut())
        logits = []
        while some := list(islice(remaining, self.clips_per_pass)):
            names, clips = zip(*some, strict=True)
            pixels = torch.stack(clips).to(self.device)
            logits.append(self.logits(self.preprocessing.normalise(pixels), names).float())
        if videos:
            for each in torch.cat(logits).chunk(len(videos)):
                yield pool_logits(self.spec, each)

    def order(self, intervention: str, video: str) -> np.ndarray:
        """Of the frames that the network reads. A video's shuffle follows from its name alone."""
        order = np.arange(self.frames_read)
        if intervention == "frames reversed":
            return order[::-1]
        rng = np.random.default_rng(zlib.crc32(video.encode(errors="replace")))
        # A pair moves as one, since the flow between distant frames would mean nothing.
        is_paired = self.preprocessing.sampling == "pairs" or self.spec.head == "flow"
        has_pairs = is_paired and len(order) >= 4
        moments = order[: len(order) // 2 * 2].reshape(-1, 2) if has_pairs else order  # a view
        while (np.diff(order) > 0).all():
            rng.shuffle(moments)
        return order

    def logits(self, clips: Tensor, videos: Sequence[str]) -> Tensor:
        """[B, 3, T, H, W], and the name of each one's video -> [B, rows that run, classes]."""
        as_trained, inputs, shares = self._run_as_trained(clips)
        for place, block in self.blocks.items():
            statistics = {"share": shares[block_key(place)]}
            if place not in self.notes:
                statistics |= weight_statistics(block, inputs[block_key(place)], PAIRS, self.rng)
            for name, values in statistics.items():
                found = values[values.isfinite()]
                self.totals[place, name] += found.sum().item(), len(found)

        logits = [as_trained]
        for row in self.rows[1:]:
            if row.replacements and self.can_resume:
                logits.append(self._run_from(inputs, row.replacements))
            elif row.replacements:
                logits.append(self._run_all_layers(clips, row.replacements))
            elif not row.note:
                orders = np.stack([self.order(row.intervention, video) for video in videos])
                logits.append(self.model(self._reorder(clips, orders)))
        return torch.stack(logits, 1)

    def _run_as_trained(self, clips: Tensor) -> tuple[Tensor, dict[str, Tensor], dict[str, Tensor]]:
        """Logits, and each block's input and share. It copies, since layers may work in place."""
        inputs, shares, hooks = {}, {}, []
        for key, block in self.model.non_local.items():

            def before(_: nn.Module, given: Any, key: str = key) -> None:
                inputs[key] = given[0].clone()

            def after(_: nn.Module, given: Any, z: Tensor, key: str = key) -> None:
                shares[key] = share_of_output(inputs[key], z)

            hooks += [block.register_forward_pre_hook(before), block.register_forward_hook(after)]
        for name, layer in self.chain:
            if name in self.blocks and name in self.spec.side_channels:
                hooks.append(layer.register_forward_hook(partial(self._keep_side, name)))
        logits = self.model(clips.clone())
        for hook in hooks:
            hook.remove()
        return logits, inputs, shares

    def _keep_side(self, place: str, layer: nn.Module, given: Any, x: Streams) -> None:
        self.sides[block_key(place)] = x.side.clone()

    def _run_from(self, inputs: dict[str, Tensor], replacements: dict[str, nn.Module]) -> Tensor:
        """Only the layers from the first replaced block on, from that block's stored input."""
        first = next(key for key in inputs if key in replacements)
        x: Any = inputs[first].clone()
        if first in self.sides:
            x = Streams(x, self.sides[first].clone())
        named = {f"non_local.{key}": module for key, module in replacements.items()}
        for name, layer in dropwhile(lambda link: link[0] not in named, self.chain):
            x = run_layer(name, named.get(name, layer), x)
        return self.model.head(x)

    def _run_all_layers(self, clips: Tensor, replacements: dict[str, nn.Module]) -> Tensor:
        blocks = self.model.non_local
        self.model.non_local = nn.ModuleDict(dict(blocks.items()) | replacements)
        logits = self.model(clips.clone())
        self.model.non_local = blocks
        return logits

    def _reorder(self, clips: Tensor, orders: np.ndarray) -> Tensor:
        """Move the frames that the network reads. The slots between them hold only copies."""
        step, frames = self.spec.frame_step, clips.movedim(1, -1)  # [B, T, H, W, 3]
        slots = torch.from_numpy(step * orders.repeat(step, 1)[:, : frames.shape[1]])
        pairs = zip(frames, slots.to(self.device), strict=True)
        return torch.stack([clip.index_select(0, order) for clip, order in pairs]).movedim(-1, 1)

    def _resumes_exactly(self, inputs: dict[str, Tensor], logits: Tensor) -> bool:
        """A backbone's own `forward` may do more than run its layers."""
        if len(self.sides) < len(self.blocks.keys() & self.spec.side_channels.keys()):
            return False  # `layers` makes them anew for each pass, so their hooks never ran
        unchanged = dict(self.model.non_local.items())
        try:
            again = self._run_from(inputs, unchanged) if unchanged else logits
        except RuntimeError:
            return False
        return torch.allclose(again, logits, rtol=1e-5, atol=1e-7)

    def _plan(self) -> list[Intervention]:
        """Find out on a clip of noise what this network and its blocks can do."""
        side = self.preprocessing.test_size
        shape = (1, 3, self.preprocessing.frames, side, side)
        noise = torch.from_numpy(self.rng.standard_normal(shape, np.float32))
        logits, inputs, _ = self._run_as_trained(noise.to(self.device))
        self.can_resume = self._resumes_exactly(inputs, logits)

        rows = [Intervention("", "as trained")]
        for place, block in self.blocks.items():
            x = inputs[block_key(place)]
            try:
                weight_statistics(block, x.clone(), 1, self.rng)
            except (Unavailable, NoWeights) as why:
                self.notes[place] = str(why)
            rows += [_try_replacing(place, name, block, x) for name in REPLACEMENTS]
        if len(self.blocks) > 1:
            for name in REPLACEMENTS:
                each = [row for row in rows if row.intervention == name]
                joint = {key: module for row in each for key, module in row.replacements.items()}
                rows.append(Intervention(ALL_BLOCKS, name, "" if joint else each[0].note, joint))
        note = "the network reads one frame" if self.frames_read == 1 else ""
        return rows + [Intervention("", name, note) for name in ORDERS]


def _try_replacing(place: str, intervention: str, block: nn.Module, x: Tensor) -> Intervention:
    try:
        replacement = REPLACEMENTS[intervention](block, x)
        if replacement(x.clone()).shape != x.shape:
            raise Unavailable("the result has another shape")
    except (Unavailable, NoWeights) as why:
        return Intervention(place, intervention, str(why))
    except (RuntimeError, ValueError, IndexError, AssertionError) as error:  # as for a fixed T
        is_edited = not getattr(block, "fast_form_agrees", True)
        if type(block).__module__.startswith("nlnet.") and not is_edited:
            raise
        return Intervention(place, intervention, f"it fails: {' '.join(str(error).split())[:100]}")
    return Intervention(place, intervention, replacements={block_key(place): replacement})
