"""An epoch and its test with pytorchvideo and Lightning, as its tutorial would have a user do it.

files_to_score.py runs this as a process, with the settings as one JSON argument. It imports
nothing of nlnet.
"""

import json
import sys
from collections import defaultdict
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from files_to_score_clock import Clock
from pytorch_lightning import LightningModule, Trainer, seed_everything
from pytorch_lightning.loggers import CSVLogger
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler
from torchvision.transforms import Compose, RandomCrop, RandomHorizontalFlip, _functional_tensor

# The only shim: pytorchvideo 0.1.5 imports this module by a name that torchvision has dropped.
sys.modules["torchvision.transforms.functional_tensor"] = _functional_tensor

from pytorchvideo import transforms  # noqa: E402
from pytorchvideo.data import LabeledVideoDataset, make_clip_sampler  # noqa: E402
from pytorchvideo.models import hub  # noqa: E402


def network(arch: str, classes: int) -> nn.Module:
    return getattr(hub, f"{arch}_r50")(model_num_class=classes)


class Classifier(LightningModule):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.votes: dict[tuple[int, int], list[Tensor]] = defaultdict(list)

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        loss = F.cross_entropy(self.model(batch["video"]), batch["label"])
        self.log("train_loss", loss, batch_size=len(batch["label"]))
        return loss

    def test_step(self, batch: dict[str, Tensor]) -> None:
        scores = self.model(batch["video"]).softmax(1)
        videos = zip(batch["video_index"].tolist(), batch["label"].tolist(), strict=True)
        for video, score in zip(videos, scores, strict=True):
            self.votes[video].append(score)

    def on_test_epoch_end(self) -> None:
        right = [int(sum(views).argmax()) == label for (_, label), views in self.votes.items()]
        self.log("video_top1", 100 * sum(right) / len(right))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 0.01, 0.9, weight_decay=1e-4, nesterov=True)


def loader(given: SimpleNamespace, split: str) -> DataLoader:
    # From the clip's first frame to its last, so that nothing beyond them is decoded.
    seconds = Fraction((given.frames - 1) * given.stride + 1, given.fps)
    steps = [
        transforms.UniformTemporalSubsample(given.frames),
        transforms.Div255(),
        transforms.Normalize((0.45, 0.45, 0.45), (0.225, 0.225, 0.225)),
    ]
    if split == "train":
        order, clips = RandomSampler, make_clip_sampler("random", seconds)
        steps += [transforms.RandomShortSideScale(*given.short_side), RandomCrop(given.crop)]
        transform = transforms.ApplyTransformToKey(
            "video", Compose([*steps, RandomHorizontalFlip()])
        )
    else:
        order, views = SequentialSampler, (given.test_clips, given.test_crops)
        clips = make_clip_sampler("constant_clips_per_video", seconds, *views)
        steps.append(transforms.ShortSideScale(given.test_size))
        scale = transforms.ApplyTransformToKey("video", Compose(steps))
        transform = Compose([scale, transforms.UniformCropVideo(given.test_size)])
    paths = sorted(Path(given.root, split).glob("*/*"))
    videos = [(str(path), {"label": given.classes.index(path.parent.name)}) for path in paths]
    dataset = LabeledVideoDataset(videos, clips, order, transform, decode_audio=False)
    return DataLoader(
        dataset, given.batch_size, num_workers=given.workers, pin_memory=given.tune_gpu
    )


def main() -> None:
    given = SimpleNamespace(**json.loads(sys.argv[1]))
    seed_everything(0)
    module = Classifier(network(given.arch, len(given.classes)))
    clock = Clock(f"model.blocks.{len(module.model.blocks) - 1}", given.notes)

    def trainer(precision: str) -> Trainer:
        return Trainer(
            accelerator=given.device,
            devices=1,
            precision=precision,
            benchmark=given.tune_gpu,
            max_epochs=1,
            callbacks=[clock],
            logger=CSVLogger("."),
        )

    in_training, in_test = given.precision
    trainer(in_training).fit(module, loader(given, "train"))
    trainer(in_test).test(module, loader(given, "test"))


if __name__ == "__main__":
    main()
