"""The LightningModule: a step of training, its optimiser, and the scoring of a video."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from nlnet.data.datasets import EvaluationBatch, TrainingBatch
from nlnet.data.transforms import seed_generators, temporary_seed, transform_batch
from nlnet.errors import InputError
from nlnet.models.base import VideoModel
from nlnet.nn.norm import BATCH_NORMS, FrozenBatchNorm
from nlnet.options.objects import make
from nlnet.options.resolve import RunPlan
from nlnet.options.schema import Recipe
from nlnet.runs.records import PAPER_DROPS
from nlnet.training.frozen import OnFeatures, OnPixels, can_train_on_features, freeze_early_layers
from nlnet.training.gpu import upload
from nlnet.training.not_finite import NanSource, diverged, find_source
from nlnet.training.predictions import Predictions
from nlnet.weights.checkpoint import Checkpoint


class StepSeeds(NamedTuple):
    """A seed for each part, so that a change to one leaves the others' random numbers alone."""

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
        self.val = Predictions()
        self.test = Predictions()
        self.windows = Predictions()  # along whole recordings, from a second test loader
        self.network: OnPixels | OnFeatures = OnPixels(model)
        self.trains = plan is not None
        self.nan_source: NanSource | None = None
        self._last_pass: tuple[Tensor, Callable[[], Tensor]] | None = None
        if plan is None:
            return
        self.recipe = plan.options.recipe
        self.seed = plan.options.seed
        self.origin = origin
        self.gradient_clip = plan.options.trainer.get("gradient_clip_val")
        self.syncs_batch_norm = plan.options.trainer.get("sync_batchnorm")
        self.loaded = {p for name, p in model.named_parameters() if name in pretrained}
        with temporary_seed(self.seed):
            self.batch_transforms = make("recipe.batch_transforms", self.recipe.batch_transforms)
            # Checkpoints store the weights of a loss under this name.
            self.own_loss = make("recipe.loss", self.recipe.loss)

        freeze_early_layers(model, self.recipe, self.loaded)
        model.checkpoint_activations = plan.options.model.checkpoint_activations
        if can_train_on_features(model, self.recipe):
            self.network = OnFeatures(model)
        self.logits: Callable[[Tensor], Tensor] = self.network.logits
        if plan.options.model.compile:  # Only training is compiled, since its shapes never change.
            self.logits = torch.compile(self.logits, dynamic=False)

    def on_fit_start(self) -> None:
        for transform in self.batch_transforms or ():
            if isinstance(transform, nn.Module):
                transform.to(self.device)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, index: int) -> Any:
        if device.type == "cuda" and isinstance(batch, TrainingBatch):
            return upload(batch, device)
        return super().transfer_batch_to_device(batch, device, index)

    def seeds(self, index: int) -> StepSeeds:
        """Random numbers follow from the position in the run, so a checkpoint needs no state."""
        position = [self.seed, self.current_epoch, index, self.global_rank]
        return StepSeeds(*np.random.SeedSequence(position).generate_state(4).tolist())

    def training_step(self, batch: TrainingBatch, index: int) -> dict[str, Any]:
        seeds = self.seeds(index)
        clips, labels = batch.clips_and_targets()
        clips = self.network.prepare(clips)
        targets = labels
        if self.batch_transforms:
            if labels.dim() == 1:
                targets = F.one_hot(labels, self.model.spec.num_classes).float()
            with temporary_seed(seeds.batch_transforms):
                clips, targets = transform_batch(self.batch_transforms, clips, targets)
        with self._seeded_dropout(seeds):
            logits = self.logits(clips)
            loss = self.loss(logits, targets)
        if self._looks_for_nan:
            self._last_pass = loss.detach(), partial(self._loss_again, clips, targets, seeds)

        # Reading a value would wait for the GPU. `MetricsLogger` reads and checks them later.
        self.trainer.callback_metrics["batch_loss"] = loss.detach()  # `self.log` takes far longer
        metrics = {}
        if labels.dim() == 1:
            metrics["train_clip_top1"] = 100 * (logits.argmax(1) == labels).float().mean()
        metrics["train_loss"] = loss.detach()
        return {"loss": loss, "metrics": metrics}

    @cached_property
    def _looks_for_nan(self) -> bool:
        """On a GPU that means a wait in each step, so there it is only for the user's own layers.

        With synchronised batch norm, one process cannot repeat a pass by itself.
        """
        is_wanted = self.device.type == "cpu" or bool(self.model.spec.plugins)
        return is_wanted and not self.syncs_batch_norm

    def on_after_backward(self) -> None:
        """Find a NaN's layer before the optimiser spreads it. `MetricsLogger` stops the run."""
        if self._last_pass is None:
            return
        (total, again), self._last_pass = self._last_pass, None
        if self.trainer.precision != "16-mixed":  # which finds its scale by overflowing
            groups = self.trainer.optimizers[0].param_groups
            gradients = [p.grad for group in groups for p in group["params"] if p.grad is not None]
            total = total + nn.utils.get_total_norm(gradients)
        if self.nan_source is None and not total.isfinite():
            self.nan_source = find_source(self.model, again)

    def _loss_again(self, clips: Tensor, targets: Tensor, seeds: StepSeeds) -> Tensor:
        with self.trainer.precision_plugin.train_step_context(), self._seeded_dropout(seeds):
            return self.loss(self.network.logits(clips), targets)

    @contextmanager
    def _seeded_dropout(self, seeds: StepSeeds) -> Iterator[None]:
        """The head gets the same random numbers, however many a user's layers take before it."""
        if self.model.spec.plugins:
            hook = self.model.head.register_forward_pre_hook(lambda *_: seed_generators(seeds.head))
            with hook, temporary_seed(seeds.layers):
                yield
        else:
            with temporary_seed(seeds.head):
                yield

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
        recipe = self.recipe
        groups = self._parameter_groups()
        optimiser: torch.optim.Optimizer
        if recipe.optimiser == "adamw":
            # On a CPU the fused step takes a third of the time, but Lightning cannot clip for it.
            fused = self.device.type == "cpu" and not self.gradient_clip
            optimiser = torch.optim.AdamW(
                groups, betas=(recipe.momentum, 0.999), fused=fused or None
            )
        else:
            nesterov = recipe.nesterov and recipe.momentum > 0
            optimiser = torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=nesterov)
        schedule = LambdaLR(optimiser, lambda step: lr_factor(step, self.steps, recipe))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _parameter_groups(self) -> list[dict[str, Any]]:
        """New parameters and blocks have their own rates, and batch norms no weight decay."""
        in_batch_norm: set[nn.Parameter] = set()
        for module in self.modules():
            if isinstance(module, (*BATCH_NORMS, FrozenBatchNorm)):
                in_batch_norm.update(module.parameters())

        groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
        in_block = set(self.model.non_local.parameters())
        idle = self.model.idle_parameters()
        for parameter in self.parameters():
            if not (parameter.requires_grad or parameter in idle):
                continue
            lr = self.recipe.lr
            if parameter not in self.loaded:
                lr *= self.recipe.new_lr_factor
            if parameter in in_block:
                lr *= self.recipe.block_lr_factor
            weight_decay = 0.0 if parameter in in_batch_norm else self.recipe.weight_decay
            groups[lr, weight_decay].append(parameter)
        return [
            {"params": parameters, "lr": lr, "weight_decay": weight_decay}
            for (lr, weight_decay), parameters in groups.items()
        ]

    @cached_property
    def steps(self) -> int:
        return max(int(self.trainer.estimated_stepping_batches), 1)

    def scoring(self) -> AbstractContextManager[object]:
        """A run scores in float32 whatever it trains in, as `nlnet evaluate` and `predict` do."""
        return torch.autocast(self.device.type, enabled=False) if self.trains else nullcontext()

    def score(self, views: Any, videos: int) -> Tensor:
        """The probabilities [videos, classes]."""
        probabilities = self.network.score(views, videos)
        if not probabilities.isfinite().all():
            again = partial(self.network.score, views, videos)
            source = self.nan_source or find_source(self.model, again)
            raise diverged("The network's scores are not finite", source)
        return probabilities

    def on_validation_epoch_start(self) -> None:
        self.val = Predictions()

    def validation_step(self, batch: EvaluationBatch) -> None:
        with self.scoring():
            self.val.add(batch, self.score)

    def on_validation_epoch_end(self) -> None:
        self.val.gather()

    def test_step(self, batch: EvaluationBatch, index: int, dataloader_idx: int = 0) -> None:
        with self.scoring():
            (self.test, self.windows)[dataloader_idx].add(batch, self.score)

    def on_test_epoch_end(self) -> None:
        self.test.gather()
        self.windows.gather()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add our format to Lightning's training state, with the network's own keys."""
        model, state = self.model, checkpoint["state_dict"]
        if not all(p.isfinite().all() for p in model.parameters() if p.requires_grad):
            sign = f"The weights are not finite after step {self.global_step}"
            raise diverged(sign, self.nan_source)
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
        drops_passed = [drop for drop in drops if step >= round(drop * steps)]
        return warmup * 0.1 ** len(drops_passed)
    return warmup * (1 + math.cos(math.pi * step / steps)) / 2
