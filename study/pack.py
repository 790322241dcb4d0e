"""Adds the results in OUT to results.tar.xz, from which tables.sh can print every table.

    python study/pack.py DATA OUT

Paths are shortened to DATA and OUT, and the predictions lose their probabilities.
"""

import csv
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

ARCHIVE = Path(__file__).with_name("results.tar.xz")
KEPT = ("result.json", "sweep.json", "explain.csv", "predictions.csv")
COLUMNS = ["video", "label", "predicted", "group"]


def copy(path: Path, target: Path, short_names: dict[Path, str]) -> None:
    text = path.read_text("utf-8")
    for folder, name in short_names.items():
        text = text.replace(str(folder), name)
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("w", encoding="utf-8", newline="") as file:
        if path.name == "predictions.csv":
            writer = csv.DictWriter(file, COLUMNS, extrasaction="ignore", lineterminator="\n")
            writer.writeheader()
            writer.writerows(csv.DictReader(text.splitlines()))
        else:
            file.write(text)


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(data: Path, out: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        results = Path(temporary) / "results"
        with tarfile.open(ARCHIVE) as archive:
            archive.extractall(temporary, filter="data")
        for path in out.rglob("*"):
            is_pooled = path.name == "predictions.csv" and path.with_name("sweep.json").exists()
            if path.name in KEPT and not is_pooled:
                copy(path, results / path.relative_to(out), {out: "OUT", data: "DATA"})
        packed = Path(temporary) / ARCHIVE.name  # so that a failure leaves the old one whole
        with tarfile.open(packed, "w:xz", preset=9) as archive:
            archive.add(results, "results", filter=without_owner)
        shutil.move(packed, ARCHIVE)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
