"""A sweep's jobs: checked before any starts, and listed in sweep.json for the table."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from nlnet.errors import InputError
from nlnet.models.depths import DEPTHS
from nlnet.models.resnet import ModelSpec
from nlnet.options.resolve import describe_preprocessing, starting_checkpoint
from nlnet.options.schema import Options
from nlnet.runs.folder import check_same_experiment
from nlnet.runs.identity import digest, experiment
from nlnet.runs.text_files import read_json, write_json
from nlnet.training.resuming import finished_result
from nlnet.training.train import check, list_unseen_videos
from nlnet.training.trainer import plan_batch


@dataclass(frozen=True)
class Job:
    name: str  # its folder within the sweep's
    row: str | None
    options: Options
    spec: ModelSpec
    devices: int
    start: str | None = None  # the job whose network this one fine-tunes

    @property
    def folder(self) -> Path:
        assert self.options.run_dir is not None
        return Path(self.options.run_dir)

    @property
    def is_finished(self) -> bool:
        return (self.folder / "result.json").exists()

    def identity(self) -> str:
        """The same for jobs that compute the same, as a baseline does for every placement."""
        blocks = [key for key in asdict(self.spec) if key.startswith("nl")]
        others = {
            key: value
            for key, value in experiment(self.options.model_dump()).items()
            if key.removeprefix("model.") not in [*blocks, "default_nl_at"]
        }
        used = {key: getattr(self.spec, key) for key in blocks} | {"nl_at": self.spec.places}
        if not DEPTHS[self.spec.depth].bottleneck:  # a basic block has one way to be inflated
            others["model.arch"] = self.spec.arch.removesuffix("_3x3x3")
        return digest([others, used if self.spec.places else None])

    def placed(self, sweep: Path) -> "Job":
        options = in_sweep(self.options, sweep, self.name)
        if self.start:
            model = options.model.model_copy(update={"pretrained": str(sweep / self.start)})
            options = options.model_copy(update={"model": model})
        return replace(self, options=options)


def in_sweep(options: Options, sweep: Path, name: str) -> Options:
    """With the run in the sweep's folder, and in the sweep's wandb group."""
    logger = options.logger
    if logger.name == "wandb":
        names = {"group": logger.group or sweep.name, "run_name": logger.run_name or name}
        logger = logger.model_copy(update=names)
    return options.model_copy(update={"run_dir": str(sweep / name), "logger": logger})


def plan_job(name: str, row: str | None, options: Options, *, elsewhere: bool = False) -> Job:
    """Check the options. A job that runs `elsewhere` may ask for devices that are not here."""
    checked = options
    if elsewhere:
        devices, nodes = options.trainer["devices"], options.trainer.get("num_nodes", 1)
        if type(devices) is not int or type(nodes) is not int:
            raise InputError("For Slurm, trainer.devices and trainer.num_nodes must be numbers.")
        here = {"accelerator": "cpu", "devices": devices * nodes, "num_nodes": 1, "precision": 32}
        checked = options.model_copy(update={"trainer": options.trainer | here})
    spec, _, batch = check(checked)
    return Job(name, row, options, spec, batch.devices)


def with_longer_clips(job: Job, times: int) -> list[Job]:
    """The job, and one that fine-tunes it as the paper goes from 32 frames to 128."""
    recipe = job.options.recipe
    clip = describe_preprocessing(job.options, starting_checkpoint(job.options))
    longer = {
        "frames": clip.frames * times,
        "stride": max(clip.stride // 2, 1),
        "fps": clip.fps,
        "batch_size": max(recipe.batch_size // times, 1),
        "clips_per_device": max(recipe.clips_per_device // times, 1),
        "lr": recipe.lr / times,
        "frozen_bn": True,
        "precise_bn_batches": 0,
    }
    options = job.options.model_copy(update={"recipe": recipe.model_copy(update=longer)})
    try:
        plan_batch(options.recipe, job.devices)
    except InputError as error:
        raise InputError(f"Longer clips take 1/{times} of the batch, and {error}") from None
    short = replace(job, name=f"short/{job.name}")
    spec = replace(job.spec, frozen_bn=True)
    return [short, Job(f"long/{job.name}", job.row, options, spec, job.devices, short.name)]


def check_one_folder(jobs: list[Job]) -> None:
    if len({job.options.run_dir for job in jobs}) > 1:
        raise InputError("A sweep has one run_dir. Each job gets a folder in it.")


def check_data(jobs: list[Job]) -> dict[str, dict[str, str]]:
    """List each collection of videos once. Returns the data's digests, by job."""
    by_source = {}
    by_job: dict[str, dict[str, str]] = {}
    for job in jobs:
        source = job.options.data, job.options.model.pretrained
        if job.start is None and source not in by_source:
            catalog = list_unseen_videos(job.options, starting_checkpoint(job.options))
            by_source[source] = catalog.digests()
        by_job[job.name] = by_job[job.start] if job.start else by_source[source]
    return by_job


def check_folders(
    folder: Path, name: str | None, jobs: list[Job], digests: dict[str, dict[str, str]]
) -> None:
    """No folder holds another sweep, another experiment, or a result on other videos."""
    if (folder / "config.yaml").exists():
        raise InputError(f"{folder} holds a single run. Choose another run_dir for the sweep.")
    path = folder / "sweep.json"
    if path.exists() and (earlier := read_json(path).get("name")) != name:
        raise InputError(f"{folder} holds the sweep {earlier or 'of -m'}. Choose another run_dir.")
    for job in jobs:
        check_same_experiment(job.folder, job.options.model_dump())
        finished_result(job.folder, digests[job.name])


def write_sweep_file(folder: Path, name: str | None, title: str | None, jobs: list[Job]) -> None:
    """The jobs of earlier commands stay listed, so that a sweep can grow by seeds or rows."""
    path = folder / "sweep.json"
    earlier = read_json(path).get("jobs", []) if path.exists() else []
    names = {job.name for job in jobs}
    kept = [j for j in earlier if j["folder"] not in names and (folder / j["folder"]).exists()]
    ours = [
        {
            "folder": job.name,
            "row": job.row,
            "options": job.options.model_dump(),
            "model": asdict(job.spec),
            "start": job.start,
        }
        for job in jobs
    ]
    write_json(path, {"name": name, "title": title, "jobs": ours + kept})
