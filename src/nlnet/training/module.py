"""The LightningModules: one scores videos, and one trains as well."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch.optim.lr_scheduler import LambdaLR

from nlnet.data.datasets import Batch, EvaluationItem, Split
from nlnet.errors import InputError
from nlnet.models.resnet import VideoResNet
from nlnet.options.resolve import Network
from nlnet.options.schema import Options
from nlnet.training.optimiser import build_optimiser, lr_factor
from nlnet.training.scoring import Scores
from nlnet.weights.checkpoint import Checkpoint


class Scorer(LightningModule):
    """After `trainer.test`, `scores` holds the result for every video, on every process."""

    def __init__(self, model: VideoResNet) -> None:
        super().__init__()
        self.model = model.to(memory_format=torch.channels_last_3d)
        self.scores = Scores()

    def test_step(self, item: EvaluationItem) -> None:
        self.scores.add(self.model, item)

    def on_test_epoch_end(self) -> None:
        self.scores = self.scores.gathered()


class Learner(Scorer):
    def __init__(
        self, network: Network, options: Options, val: Split | None, origin: dict[str, Any]
    ) -> None:
        super().__init__(network.model)
        self.network = network
        self.recipe = options.recipe
        self.seed = options.seed
        self.val = val
        self.val_scores = Scores()
        self.val_metrics: dict[str, float] = {}
        self.origin = origin
        self.model.checkpoint_activations = options.model.checkpoint_activations
        # Only training is compiled, since its shapes never change.
        forward = self.model.forward
        self.logits = torch.compile(forward, dynamic=False) if options.model.compile else forward

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimiser = build_optimiser(self.network, self.recipe)
        steps = max(int(self.trainer.estimated_stepping_batches), 1)
        schedule = LambdaLR(optimiser, lambda step: lr_factor(step, steps, self.recipe))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def training_step(self, batch: Batch, index: int) -> dict[str, Any]:
        # Dropout follows from the position in the run, so a checkpoint needs no random state.
        position = [self.seed, self.current_epoch, index, self.global_rank]
        torch.manual_seed(int(np.random.SeedSequence(position).generate_state(1)[0]))

        logits = self.logits(self.model.preprocessing.normalise(batch.require_clips()))
        assert batch.targets is not None
        metrics = {}
        if self.model.spec.multi_label:
            loss = F.binary_cross_entropy_with_logits(logits, batch.targets)
        else:
            loss = F.cross_entropy(logits, batch.targets)
            metrics["train_clip_top1"] = 100 * (logits.argmax(1) == batch.targets).float().mean()
        if not loss.isfinite():
            raise InputError(
                f"The loss is {loss.item()} at step {self.global_step}. "
                "Lower recipe.lr, or use trainer.precision=32-true."
            )
        self.log("batch_loss", loss, prog_bar=True)
        return {"loss": loss, "metrics": metrics | {"train_loss": loss.detach()}}

    def on_validation_epoch_start(self) -> None:
        self.val_scores = Scores()

    def validation_step(self, item: EvaluationItem) -> None:
        self.val_scores.add(self.model, item)

    def on_validation_epoch_end(self) -> None:
        assert self.val is not None
        self.val_scores = self.val_scores.gathered()
        accuracy = self.val_scores.accuracy(self.val)
        self.val_metrics = {f"val_clip_{name}": value for name, value in accuracy.items()}
        for name, value in self.val_metrics.items():
            self.log(name, value, prog_bar=not name.endswith("top5"), sync_dist=True)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add our format to Lightning's training state, with the network's own keys."""
        model = self.model
        ours = Checkpoint(
            spec=model.spec,
            preprocessing=model.preprocessing,
            class_names=model.class_names,
            state_dict={key: tensor.cpu() for key, tensor in model.state_dict().items()},
            origin=self.origin,
        )
        checkpoint.update(ours.to_dict())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] = {f"model.{k}": v for k, v in checkpoint["state_dict"].items()}
