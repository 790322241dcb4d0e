"""A run folder that is not empty: whether it holds the planned run, and what an edit means."""

import json
import logging
from pathlib import Path
from typing import Any

from nlnet.data.catalog.stored import StoredSplit, split_in_folder
from nlnet.data.samples import Catalog
from nlnet.errors import InputError
from nlnet.options.resolve import RunPlan
from nlnet.runs import identity
from nlnet.runs.folder import check_unused, locked, set_aside, taken
from nlnet.runs.records import EarlierCode, Record, Result
from nlnet.weights.checkpoint import FORMAT_VERSION, LAST_CHECKPOINT, read_checkpoint
from nlnet.weights.files import read_weights, write_weights

log = logging.getLogger(__name__)


def stored_run(folder: Path) -> Record | None:
    """The record of the run in the folder, which is a `Result` if that has finished."""
    record = Result.read(folder) or Record.read(folder)
    is_complete = record and (isinstance(record, Result) or not record.upgraded_from)
    if not is_complete and (folder / LAST_CHECKPOINT).exists():
        # Only there did earlier releases say which videos a stopped run has.
        record = read_checkpoint(folder).record()
    if record is None:
        check_unused(folder)
    return record


def stored_split(folder: Path, record: Record) -> StoredSplit:
    """That of the run in the folder, whose record this is."""
    has_checkpoint = (folder / LAST_CHECKPOINT).exists()
    origin = read_checkpoint(folder).origin if has_checkpoint else None
    return split_in_folder(folder, record, origin)


def run_to_continue(
    stored: Record, plan: RunPlan, catalog: Catalog, *, is_first_process: bool
) -> Record | None:
    """`stored` if it is the planned run, or None if that is to begin again after an edit."""
    folder, after_edit = Path(str(plan.options.run_dir)), plan.options.after_edit
    edits = check_same_run(folder, stored, plan, catalog)
    if not edits:
        return stored
    if after_edit == "stop":
        raise refuse_edits(f"the run in {folder}", edits)
    if is_first_process:
        follow_edit(folder, stored, plan)
    return stored if after_edit == "keep" else None


def check_same_run(folder: Path, stored: Record, plan: RunPlan, catalog: Catalog) -> list[str]:
    """Refuse any run but the planned one. Returns the parts of its code that have been edited."""
    if stored.is_evaluation:
        raise taken(folder, "an evaluation")
    planned = plan.record(catalog)
    if stored.upgraded_from:
        planned.data_digests = planned.data_digests | catalog.released_digests()
        planned.code = planned.code | plan.released_code

    then, now = _keys_of_one_run(stored), _keys_of_one_run(planned)
    changed = then.differences(now)
    videos = [name for name in changed if _is_about_videos(name)]
    start_edits = [name for name in changed if _is_about_code_of_start(name)]
    others = [name for name in changed if name not in videos + start_edits]
    model = stored.options["model"]["name"]
    if others and model != plan.options.model.name:
        raise InputError(
            f"{folder} already holds a different experiment, with model={model}. "
            f"To go on with it, set model={model}. Or choose another run_dir."
        )
    if others:
        theirs = " ".join(_describe(name, then.values.get(name)) for name in others[:4])
        raise taken(folder, f"a different experiment, with {theirs}")
    if videos or _splits(stored) not in (set(), _splits(planned)):
        raise InputError(
            f"The videos or labels have changed since the run in {folder} began. "
            "Restore them, or choose another run_dir."
        )
    has_trained = isinstance(stored, Result) or (folder / LAST_CHECKPOINT).exists()
    if not has_trained:
        return []
    edits = identity.code(stored).differences(identity.code(planned))
    if start_edits:
        edits.append("code that trained its starting checkpoint")
    return edits


def _keys_of_one_run(record: Record) -> identity.Key:
    """The setting and the variant, with the seed and the part. The videos may have moved."""
    setting, variant = identity.setting(record), identity.variant(record)
    options = setting.options | variant.options | {"seed": record.seed}
    part = identity.part_of(record)
    if part:
        options[f"data.{part.kind}"] = part.number
    return identity.Key(options, setting.facts | variant.facts, variant.paths, variant.is_upgraded)


def _is_about_videos(name: str) -> bool:
    return name.startswith(("digest of", "training videos"))


def _is_about_code_of_start(name: str) -> bool:
    return name.startswith("start.") and ".code of " in name


def _splits(record: Record) -> set[str]:
    return record.data_digests.keys() & {"train", "val", "test"}


def _describe(name: str, value: Any) -> str:
    if name == "starting weights":
        return "other weights than model.pretrained has now"
    if name.startswith("start."):
        return f"another starting checkpoint ({name})"
    return f"{name}={json.dumps(value, ensure_ascii=False)}"


def refuse_edits(runs: str, parts: list[str]) -> InputError:
    return InputError(
        f"The {' and the '.join(dict.fromkeys(parts))} changed after {runs} began.\n"
        "Add after_edit=retrain to set the old files aside and train again, or choose another "
        "run_dir. If the edit changes no result, add after_edit=keep."
    )


def follow_edit(folder: Path, stored: Record, plan: RunPlan) -> None:
    """Do what `after_edit` asks. A stopped run that is kept notes the edit when it goes on."""
    with locked(folder):
        if plan.options.after_edit == "retrain":
            log.info("The run from before the edit is now in %s.", set_aside(folder))
        elif isinstance(stored, Result):
            history = code_history(stored, plan.code, stored.steps)
            changes = {"code": plan.code, "earlier_code": history, "start": plan.start}
            kept = stored.model_copy(update=changes)
            _update_checkpoint(folder / LAST_CHECKPOINT, kept.model_dump(include=set(changes)))
            kept.write(folder)


def _update_checkpoint(path: Path, changes: dict[str, Any]) -> None:
    """Evaluations and fine-tuned runs take a run's record from its checkpoint."""
    if not path.exists():
        return
    checkpoint = read_checkpoint(path)
    contents = read_weights(path)
    contents.update(format_version=FORMAT_VERSION, origin=checkpoint.origin | changes)
    write_weights(contents, path)


def code_history(stored: Record, code: dict[str, str], steps: int | None) -> list[EarlierCode]:
    """What ran the first `steps` of a run that now goes by `code`."""
    if stored.code == code or steps == 0:
        return stored.earlier_code
    return [*stored.earlier_code, EarlierCode(code=stored.code, until_step=steps)]
