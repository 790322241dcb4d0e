"""How much each block contributes on the scored clips."""

from functools import partial
from typing import Any

import torch
from pytorch_lightning import Callback
from torch import Tensor

from nlnet.inference.block_statistics import share_of_output
from nlnet.models.base import VideoModel, block_key
from nlnet.training.processes.launch import merge_processes


class MeasureContributions(Callback):
    """Once a test has ended, `means` has the mean of ‖z − x‖ / ‖z‖ by place."""

    def __init__(self, model: VideoModel) -> None:
        self.blocks = {place: model.non_local[block_key(place)] for place in model.spec.places}
        self.means: dict[str, float] = {}

    def on_test_start(self, trainer: Any, module: Any) -> None:
        self._shares: dict[str, list[Tensor]] = {}
        self._hooks = []
        for place, block in self.blocks.items():
            # A frozen block runs only for the clips that the cache lacks, in several threads.
            if f"non_local.{block_key(place)}" in module.model.frozen_prefix:
                continue
            self._shares[place] = []
            self._hooks.append(block.register_forward_pre_hook(self._keep_input))
            self._hooks.append(block.register_forward_hook(partial(self._measure, place)))

    def _keep_input(self, block: Any, inputs: tuple[Tensor]) -> None:
        self._x = inputs[0].to(torch.float32, copy=True)  # a block may work in place

    def _measure(self, place: str, block: Any, inputs: Any, z: Tensor) -> None:
        self._shares[place].append(share_of_output(self._x, z.float()))
        del self._x

    def on_test_end(self, trainer: Any, module: Any) -> None:
        for hook in self._hooks:
            hook.remove()
        for place, shares in self._shares.items():
            own = torch.cat(shares).tolist() if shares else []
            parts = merge_processes({trainer.global_rank: own}).values()
            every = torch.tensor([share for part in parts for share in part])
            if every.isfinite().any():
                self.means[place] = round(every[every.isfinite()].mean().item(), 4)
