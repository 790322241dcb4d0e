"""The LightningModule: a step of training, its optimiser, and the scoring of a video."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from nlnet.data.datasets import EvaluationBatch, TrainingBatch
from nlnet.data.transforms import own_streams, seed_streams, transform_batch
from nlnet.errors import InputError
from nlnet.models.base import VideoModel
from nlnet.nn.norm import BATCH_NORMS, FrozenBatchNorm
from nlnet.options.objects import make
from nlnet.options.resolve import RunPlan
from nlnet.options.schema import Recipe
from nlnet.runs.records import PAPER_DROPS
from nlnet.training.callbacks.metrics_logger import diverged
from nlnet.training.frozen import OnFeatures, OnPixels, can_train_on_features, freeze_early_layers
from nlnet.training.gpu import upload
from nlnet.training.predictions import Predictions
from nlnet.weights.checkpoint import Checkpoint


class Seeds(NamedTuple):
    """Separate random streams, so that a change to one part leaves the others' draws alone."""

    head: int
    batch_transforms: int
    layers: int
    callbacks: int


class VideoClassifier(LightningModule):
    """Without a `plan` it only tests. `pretrained` names the parameters that were loaded."""

    def __init__(
        self,
        model: VideoModel,
        plan: RunPlan | None = None,
        pretrained: frozenset[str] = frozenset(),
        origin: Callable[[], dict[str, Any]] = dict,
    ) -> None:
        super().__init__()
        self.model = model.use_fastest_layout()
        self.val, self.test = Predictions(), Predictions()
        self.network: OnPixels | OnFeatures = OnPixels(model)
        self.trains = plan is not None
        if plan is None:
            return
        self.recipe, self.seed = plan.options.recipe, plan.options.seed
        self.origin, self.gradient_clip = origin, plan.options.trainer.get("gradient_clip_val")
        self.loaded = {p for name, p in model.named_parameters() if name in pretrained}
        with own_streams(self.seed):
            self.batch_transforms = make("recipe.batch_transforms", self.recipe.batch_transforms)
            self.own_loss = make("recipe.loss", self.recipe.loss)

        freeze_early_layers(model, self.recipe, self.loaded)
        model.checkpoint_activations = plan.options.model.checkpoint_activations
        if can_train_on_features(model, self.recipe):
            self.network = OnFeatures(model)
        logits = self.network.logits
        # Only training is compiled, since its shapes never change.
        self.logits = torch.compile(logits, dynamic=False) if plan.options.model.compile else logits

    def on_fit_start(self) -> None:
        for transform in self.batch_transforms or ():
            if isinstance(transform, nn.Module):
                transform.to(self.device)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, index: int) -> Any:
        if device.type == "cuda" and isinstance(batch, TrainingBatch):
            return upload(batch, device)
        return super().transfer_batch_to_device(batch, device, index)

    def seeds(self, index: int) -> Seeds:
        """Random numbers follow from the position in the run, so a checkpoint needs no state."""
        position = [self.seed, self.current_epoch, index, self.global_rank]
        return Seeds(*np.random.SeedSequence(position).generate_state(4).tolist())

    def training_step(self, batch: TrainingBatch, index: int) -> dict[str, Any]:
        seeds = self.seeds(index)
        clips, labels = batch.clips_and_targets()
        clips = self.network.prepare(clips)
        targets, classes = labels, self.model.spec.num_classes
        if self.batch_transforms:
            targets = labels if labels.dim() == 2 else F.one_hot(labels, classes).float()
            with own_streams(seeds.batch_transforms):
                clips, targets = transform_batch(self.batch_transforms, clips, targets)
        with own_streams(seeds.head), ExitStack() as hooks:
            if self.model.spec.plugins:  # whose dropout must not shift the head's
                seed_streams(seeds.layers)
                head = self.model.head
                hooks.push(head.register_forward_pre_hook(lambda *_: seed_streams(seeds.head)))
            logits = self.logits(clips)
            loss = self.loss(logits, targets)

        # Reading a value would wait for the GPU. `MetricsLogger` reads and checks them later.
        self.log("batch_loss", loss, logger=False)
        metrics = {}
        if labels.dim() == 1:
            metrics["train_clip_top1"] = 100 * (logits.argmax(1) == labels).float().mean()
        return {"loss": loss, "metrics": metrics | {"train_loss": loss.detach()}}

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """`targets` are class numbers [B], or a share for each class [B, classes]."""
        if self.own_loss is not None:
            try:
                return self.own_loss(logits, targets).reshape(())
            except (IndexError, RuntimeError, TypeError, ValueError) as error:
                given = f"logits {list(logits.shape)} and targets {list(targets.shape)}"
                raise InputError(f"recipe.loss must make one number of {given}: {error}") from error
        smoothing = self.recipe.label_smoothing
        if self.model.spec.multi_label:
            return F.binary_cross_entropy_with_logits(logits, targets + smoothing * (0.5 - targets))
        return F.cross_entropy(logits, targets, label_smoothing=smoothing)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        recipe, kinds = self.recipe, (*BATCH_NORMS, FrozenBatchNorm)
        norms = {p for m in self.modules() if isinstance(m, kinds) for p in m.parameters()}
        groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
        for parameter in self.parameters():
            if parameter.requires_grad:
                lr = recipe.lr * (1 if parameter in self.loaded else recipe.new_lr_factor)
                groups[lr, 0.0 if parameter in norms else recipe.weight_decay].append(parameter)
        settings = [{"params": g, "lr": lr, "weight_decay": wd} for (lr, wd), g in groups.items()]

        optimiser: torch.optim.Optimizer
        if recipe.optimiser == "adamw":
            # On a CPU the fused step takes a third of the time, but Lightning cannot clip for it.
            fused = self.device.type == "cpu" and not self.gradient_clip
            optimiser = torch.optim.AdamW(
                settings, betas=(recipe.momentum, 0.999), fused=fused or None
            )
        else:
            nesterov = recipe.nesterov and recipe.momentum > 0
            optimiser = torch.optim.SGD(settings, momentum=recipe.momentum, nesterov=nesterov)
        schedule = LambdaLR(optimiser, lambda step: lr_factor(step, self.steps, recipe))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    @cached_property
    def steps(self) -> int:
        return max(int(self.trainer.estimated_stepping_batches), 1)

    def scoring(self) -> AbstractContextManager[object]:
        """A run scores in float32 whatever it trains in, as `nlnet evaluate` and `predict` do."""
        return torch.autocast(self.device.type, enabled=False) if self.trains else nullcontext()

    def on_validation_epoch_start(self) -> None:
        self.val = Predictions()

    def validation_step(self, batch: EvaluationBatch) -> None:
        with self.scoring():
            self.val.add(batch, self.network.score)

    def on_validation_epoch_end(self) -> None:
        self.val.gather()

    def test_step(self, batch: EvaluationBatch) -> None:
        with self.scoring():
            self.test.add(batch, self.network.score)

    def on_test_epoch_end(self) -> None:
        self.test.gather()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add our format to Lightning's training state, with the network's own keys."""
        model, state = self.model, checkpoint["state_dict"]
        if not all(p.isfinite().all() for p in model.parameters() if p.requires_grad):
            raise diverged(f"The weights are not finite after step {self.global_step}")
        checkpoint["loss_state"] = {k: v for k, v in state.items() if not k.startswith("model.")}
        ours = Checkpoint(
            spec=model.spec,
            preprocessing=model.preprocessing,
            class_names=model.class_names,
            state_dict=dict(model.state_dict()),
            origin=self.origin(),
        )
        checkpoint.update(ours.to_dict())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        network = {f"model.{key}": tensor for key, tensor in checkpoint["state_dict"].items()}
        checkpoint["state_dict"] = network | checkpoint.get("loss_state", {})


def lr_factor(step: int, steps: int, recipe: Recipe) -> float:
    """The share of the recipe's learning rate at `step`, from 0, of a run of `steps`."""
    warmup = min((step + 1) / max(recipe.warmup * steps, 1), 1)
    if recipe.schedule == "step":
        drops = PAPER_DROPS if recipe.lr_drops is None else recipe.lr_drops
        return warmup * 0.1 ** sum(step >= round(drop * steps) for drop in drops)
    return warmup * (1 + math.cos(math.pi * step / steps)) / 2
