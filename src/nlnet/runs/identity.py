"""The three keys that say which experiment a run is. Resuming, sweeps and tables compare them.

    setting   the videos, their splits, and how they are tested   one table for each
    variant   the network and how it is trained                   one row for each
    code      the source that the run used

Runs with the same three keys are one experiment. They differ only in the seed, and in their part:
the fold or the official split. An option that this file does not name belongs to the variant, so
it can split a row but is never averaged over.
"""

import hashlib
import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from nlnet.runs.records import CLIP, PAPER_DROPS, VIEWS, Record, Result
from nlnet.runs.upgrade import AUTO_HOLDOUT

# These change where a run is kept, how it is watched or how fast it goes, but not what it computes.
INCIDENTAL = (
    "run_dir",
    "after_edit",
    "checkpoint_minutes",
    "logger",
    "plugins",  # their source counts, and not their names
    "data.workers",
    "data.ignore_columns",  # the digests of the videos, labels and splits hold all that it changes
    "model.compile",
    "model.checkpoint_activations",
    "trainer.accelerator",
    "trainer.benchmark",
    "trainer.detect_anomaly",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.num_sanity_val_steps",
    "trainer.profiler",
)
DATA_PATHS = [f"data.{key}" for key in ("root", "annotations", "list", "train", "val", "test")]
OFFICIAL_SPLITS = ("ucf101", "hmdb51")  # the data sets that `data.split` applies to
A_FILE = "a file"  # as `model.pretrained`, which is then known by its contents and not its path


class Part(NamedTuple):
    """One of the runs that make up a seed's score."""

    kind: str  # "fold" or "split", as in data.fold and data.split
    number: int

    def __str__(self) -> str:
        return f"{self.kind} {self.number}"


@dataclass
class Key:
    """Values by dotted name.

    `options` were asked for, and must all be equal. `facts` are counts and digests, which a run
    lacks until it has measured them, so only those that both runs have can differ. `paths` say
    where the videos or weights lay. They count only beside a run of an earlier release, whose
    digests cannot be compared with ours.
    """

    options: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    paths: dict[str, Any] = field(default_factory=dict)
    is_upgraded: bool = False

    def differences(self, other: "Key") -> list[str]:
        names = [
            name
            for name in self.options | other.options
            if self.options.get(name) != other.options.get(name)
        ]
        names += _shared_differences(self.facts, other.facts)
        if self.is_upgraded or other.is_upgraded:
            names += _shared_differences(self.paths, other.paths)
        return names

    @property
    def values(self) -> dict[str, Any]:
        return self.options | self.facts | self.paths


def _shared_differences(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    return [name for name in ours if name in theirs and ours[name] != theirs[name]]


def setting(record: Record) -> Key:
    key = Key(is_upgraded=record.upgraded_from is not None)
    part = part_of(record)
    for name, value in flatten(record.options).items():
        if name in DATA_PATHS:
            key.paths[name] = value
        elif name.startswith("data."):
            key.options[name] = value
    if part:
        del key.options[f"data.{part.kind}"]
    # The share that it came to, which is none where the videos gave no val.
    has_no_val = record.data_digests and "val" not in record.data_digests
    key.options["data.holdout"] = 0.0 if has_no_val else _holdout_share(record)

    split_asked_for = key.options.pop("data.score_on", None)
    if split_asked_for:
        key.facts["split"] = split_asked_for
    for name in ("split", *CLIP, *VIEWS):
        if name in record.protocol:
            key.facts[name] = record.protocol[name]

    for name, value in record.data_digests.items():
        is_of_all_parts = name.startswith("folds")
        key.facts[in_part(f"digest of {name}", None if is_of_all_parts else part)] = value
    if record.folds_digest:
        key.facts["digest of all folds"] = record.folds_digest
    if record.training and record.training.videos is not None:
        key.facts[in_part("training videos", part)] = record.training.videos
    if isinstance(record, Result):
        key.facts["classes"] = len(record.class_names)
        key.facts["digest of class names"] = digest(sorted(record.class_names))
        for name in ("videos_listed", "videos_expected", "videos_scored"):
            key.facts[in_part(name, part)] = getattr(record, name)
    return key


def variant(record: Record) -> Key:
    if record.is_evaluation:
        return _variant_of_evaluation(record)

    options = _training_options(record)
    key = Key(options, _normalisation(record), is_upgraded=record.upgraded_from is not None)
    if record.training and record.training.devices:
        key.facts["devices"] = record.training.devices
        key.facts["clips per pass"] = record.training.clips_per_pass
    # A callback may stop each seed at a step of its own.
    if record.steps is not None and not record.options.get("callbacks"):
        key.facts[in_part("steps", part_of(record))] = record.steps

    weights = options["model.pretrained"]
    is_absolute = bool(PureWindowsPath(weights or "").root)  # on any system
    if record.start or record.weights_digest or is_absolute:
        options["model.pretrained"] = A_FILE
        if not (record.start and key.is_upgraded):
            key.paths["model.pretrained"] = weights
    if record.weights_digest:
        key.facts["starting weights"] = record.weights_digest
    if record.start:
        key.facts |= _facts_of_start(record, record.start)
    return key


def code(record: Record) -> Key:
    """Each part that the run uses is a fact, so a baseline is not compared by a block's code."""
    facts = {f"code of {part}": value for part, value in record.code.items()}
    if record.trained:
        facts |= {f"trained.{name}": value for name, value in code(record.trained).facts.items()}
    return Key(facts=facts)


def asked_for(
    record: Record, *, with_data_paths: bool = True, without: Collection[str] = ()
) -> str:
    """A digest of the setting and the variant as far as the command line gives them.

    A sweep tells its jobs apart by this before it has read any video. `without` are names in the
    variant that do not count.
    """
    data, network = setting(record), variant(record)
    protocol = [record.protocol.get(name) for name in (*CLIP, *VIEWS)]
    weights = None if record.start_job else record.options["model"]["pretrained"]
    if {"model.pretrained", "starting weights"} & set(without):
        weights = None
    trainer = record.options["trainer"]
    devices = [trainer["devices"], trainer.get("num_nodes", 1)]
    options = data.options | {k: v for k, v in network.options.items() if k not in without}
    if with_data_paths:
        options |= data.paths
    options["data.holdout"] = _holdout_share(record)
    stated = {name: value for name, value in options.items() if value is not None}
    return digest([stated, protocol, record.options["data"]["score_on"], weights, devices])


def one_run(record: Record, *, with_data_paths: bool = True) -> tuple[str, int | None, Part | None]:
    return asked_for(record, with_data_paths=with_data_paths), record.seed, part_of(record)


def part_of(record: Record) -> Part | None:
    data = record.options["data"]
    if data["folds"]:
        return Part("fold", data["fold"] or 0)
    if data["name"] in OFFICIAL_SPLITS:
        return Part("split", data["split"])
    return None


def in_part(name: str, part: Part | None) -> str:
    """The name of a fact that need only agree with those of the same fold or split."""
    return f"{name} in {part}" if part else name


def flatten(options: dict[str, Any]) -> dict[str, Any]:
    """The options that decide a result, by dotted name."""
    flat: dict[str, Any] = {}
    for name, value in options.items():
        if isinstance(value, dict) and name not in INCIDENTAL:
            flat |= {f"{name}.{key}": each for key, each in value.items()}
        else:
            flat[name] = value
    return {name: value for name, value in flat.items() if name not in INCIDENTAL}


def digest(values: object) -> str:
    """A short, stable name for plain values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def _holdout_share(record: Record) -> float:
    share = record.options["data"]["holdout"]
    return AUTO_HOLDOUT if share == "auto" else share


def _network(record: Record) -> dict[str, Any]:
    return {f"model.{name}": value for name, value in record.model.choices().items()}


def _normalisation(record: Record) -> dict[str, Any]:
    protocol = record.protocol
    return {name: list(protocol[name]) for name in ("mean", "std") if name in protocol}


def _training_options(record: Record) -> dict[str, Any]:
    """What the options came to, so that two spellings of one run are the same."""
    # The record's network, protocol and batch have what these stand for.
    resolved = {"seed", "model.name", "model.default_nl_at", "trainer.devices", "trainer.num_nodes"}
    resolved |= {f"model.{name}" for name in asdict(record.model)}
    resolved |= {f"recipe.{name}" for name in ("name", "geometry", "frozen_bn", *CLIP, *VIEWS)}

    options = _network(record)
    for name, value in flatten(record.options).items():
        if name not in resolved and not name.startswith("data."):
            options[name] = value

    options["model.pretrained"] = _standard_weights(record) or options["model.pretrained"]
    options["recipe.whole_frame"] = record.protocol["whole_frame"]
    options["trainer.precision"] = _precision(record)
    if not options.get("trainer.sync_batchnorm"):
        options.pop("trainer.sync_batchnorm", None)
    if options["recipe.schedule"] == "step" and options["recipe.lr_drops"] is None:
        options["recipe.lr_drops"] = PAPER_DROPS
    if options["recipe.block_lr_factor"] == 1 or not record.model.places:
        del options["recipe.block_lr_factor"]  # so that one baseline serves every factor
    freezes_layers = options["model.pretrained"] and options["recipe.train_from"] != "conv1"
    if not (freezes_layers and options["recipe.frozen_eval"] is False):
        del options["recipe.frozen_eval"]  # it has no effect, or has its usual value
    return options


def _standard_weights(record: Record) -> str | None:
    """One name for each network's standard weights, so that they do not set two networks apart."""
    spec = record.model
    standard = {
        f"timm/resnet{spec.depth}.tv_in1k": "ImageNet",
        f"timm/{spec.arch_options.get('network')}": "timm",
        f"torchvision/{spec.arch}": "Kinetics-400",
    }
    return standard.get(record.options["model"]["pretrained"])


def _precision(record: Record) -> str:
    precision = record.options["trainer"].get("precision", 32)
    return "32-true" if precision in (32, "32") else precision


def _variant_of_evaluation(record: Record) -> Key:
    """That of the run which made the checkpoint, with the videos that it was trained on."""
    if record.trained:
        key = variant(record.trained)
        key.facts |= _facts_of_data(record, record.trained, "trained")
        # A callback may have stopped each seed at a step of its own.
        if record.trained.options.get("callbacks") and _is_last(record.options["checkpoint"]):
            key.facts[in_part("steps", part_of(record))] = "all"
        elif record.trained.steps is not None:
            key.facts[in_part("steps", part_of(record))] = record.trained.steps
    else:
        key = Key(_network(record), _normalisation(record))
        key.options["checkpoint"] = record.options["checkpoint"]
        if record.weights_digest:
            key.facts["starting weights"] = record.weights_digest
    key.options["evaluated"] = _precision(record)
    return key


def _is_last(checkpoint: str) -> bool:
    """Whether this is a run's folder or its last checkpoint, and none that a callback kept."""
    return not checkpoint.endswith(".ckpt") or PureWindowsPath(checkpoint).name == "last.ckpt"


def _facts_of_start(record: Record, start: Record) -> dict[str, Any]:
    """How the starting checkpoint was made stands for it, wherever it lies."""
    made = variant(start)
    network = _network(start)
    recipe = {name: value for name, value in made.options.items() if name not in network}
    facts: dict[str, Any] = {"start.model": digest(network), "start.recipe": digest(recipe)}
    facts |= _facts_of_data(record, start, "start")
    for name, value in made.facts.items():
        if not name.startswith("steps"):
            facts[f"start.{name}"] = value
    # In a sweep, each seed starts from a job of the same seed and code.
    if not record.start_job:
        facts["start.seed"] = start.seed
        facts[in_part("start.steps", part_of(record))] = start.steps
        facts |= {f"start.{name}": value for name, value in code(start).facts.items()}
    return facts


def _facts_of_data(record: Record, earlier: Record, prefix: str) -> dict[str, Any]:
    """The videos and the clip that the `earlier` run was trained on."""
    facts = {f"{prefix}.{name}": value for name, value in setting(earlier).options.items()}
    for name in CLIP:
        if name in earlier.protocol:
            facts[f"{prefix}.{name}"] = earlier.protocol[name]
    for name, value in earlier.data_digests.items():
        if name.startswith("train"):
            facts[in_part(f"{prefix}.digest of {name}", part_of(record))] = value
    return facts
