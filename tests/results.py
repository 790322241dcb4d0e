"""Run folders and sweeps for the tables' tests, made by changing a real result of format 1."""

import json
from pathlib import Path

import yaml

from nlnet.tables.cells import columns
from nlnet.tables.files import read_tables
from nlnet.tables.grouping import TableLayout

RELEASED = Path(__file__).parent / "released" / "0.1.0"


def result(seed=0, top1=50.0, nl="none", **changes):
    contents = json.loads((RELEASED / "baseline" / "result.json").read_text())
    changed(contents, seed=seed, options__seed=seed, model__nl=nl, options__model__nl=nl)
    return changed(contents, **{"video_top1": top1} | changes)


def changed(contents, **changes):
    """A change's name is its path in result.json, as in options__recipe__lr=0.1."""
    for path, value in changes.items():
        *sections, key = path.split("__")
        section = contents
        for name in sections:
            section = section[name]
        section[key] = value
    return contents


def predicted(labels, guesses, seed=0, nl="none", first=0, groups=None, **changes):
    """A result with its predictions for the videos v<first> and on. A class is one letter."""
    videos = [f"v{first + number}" for number in range(len(labels))]
    lines = [["video", "label", "predicted"], *zip(videos, labels, guesses, strict=True)]
    if groups:
        lines = [[*line, group] for line, group in zip(lines, ["group", *groups], strict=True)]
        changes["groups"] = len(set(groups))
    top1 = 100 * sum(a == b for a, b in zip(labels, guesses, strict=True)) / len(labels)
    counts = dict.fromkeys(("videos_listed", "videos_expected", "videos_scored"), len(labels))
    facts = counts | {"class_names": list("abc"), "predictions": lines}
    return result(seed, top1, nl, **facts | changes)


def write(folder, contents):
    folder.mkdir(parents=True, exist_ok=True)
    contents = dict(contents)
    if lines := contents.pop("predictions", None):
        (folder / "predictions.csv").write_text("".join(f"{','.join(line)}\n" for line in lines))
    (folder / "result.json").write_text(json.dumps(contents))
    return folder


def write_runs(root, *results):
    for number, contents in enumerate(results):
        write(root / str(number), contents)
    return root


def tables_of(root, *results, baseline=None, **layout):
    return read_tables([write_runs(root, *results)], baseline, TableLayout(**layout))


def cells(table):
    return {column.header: column.cells for column in columns(table)}


def account(contents):
    """What the checkpoint of the run with this result says of how it was trained."""
    facts = {
        key: contents["training"][key] for key in ("steps", "videos", "devices", "clips_per_pass")
    }
    keys = ("options", "model", "protocol", "code", "start")
    return facts | {key: contents[key] for key in keys if key in contents}


def evaluation(trained, checkpoint, recorded=True):
    """The result of scoring a run's checkpoint. One of 0.2.0 has not `recorded` its training."""
    options = {key: trained["options"][key] for key in ("run_dir", "data", "trainer")}
    options |= {"checkpoint": str(checkpoint), "recipe": {}}
    made = {"trained": account(trained)} if recorded else {}
    return trained | {"training": None, "options": options} | made


def write_sweep(root, jobs, title=None):
    """Each job is (row, result, state), and optionally the folder of the job that it starts from.

    A state other than finished, unfinished or missing is the reason for a failure.
    """
    listed = []
    for number, (row, contents, state, *start) in enumerate(jobs):
        folder = root / f"job{number}"
        if state == "finished":
            write(folder, contents)
        elif state != "missing":
            folder.mkdir(parents=True)
            (folder / "config.yaml").write_text(yaml.safe_dump(contents["options"]))
            if state != "unfinished":
                (folder / "error.txt").write_text(f"{state}\nTraceback\n", "utf-8")
        planned = {key: contents[key] for key in ("options", "model")}
        listed.append({"folder": folder.name, "row": row, "start": (*start, None)[0], **planned})
    root.mkdir(exist_ok=True)
    sweep = {"format_version": 1, "name": None, "title": title, "jobs": listed}
    (root / "sweep.json").write_text(json.dumps(sweep))
    return root
