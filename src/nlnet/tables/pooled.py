"""The predictions of many runs as one CSV, such as those of a cross-validation's folds."""

import csv
import io
from collections.abc import Sequence

from nlnet.files import as_csv, unguarded
from nlnet.runs.identity import part_of
from nlnet.runs.records import read_text
from nlnet.tables.formats import one_line
from nlnet.tables.grouping import ResultTable
from nlnet.tables.runs import Run

_COLUMNS = ["video", "label", "predicted", "probability", "group"]


def pooled_predictions(tables: Sequence[ResultTable]) -> str:
    """Each finished run's predictions.csv, after the table, row, seed and fold of that run."""
    lines: list[Sequence[object]] = [["table", "model", "seed", "fold", *_COLUMNS]]
    for number, table in enumerate(tables, 1):
        for row in table.rows:
            for seed in row.seeds.values():
                for run in seed.runs:
                    part = part_of(run.record)
                    place = number, one_line(row.name), run.seed, part.number if part else None
                    lines += [[*place, *map(line.get, _COLUMNS)] for line in _predictions(run)]
    return as_csv(lines)


def _predictions(run: Run) -> list[dict[str, str]]:
    path = run.folder / "predictions.csv"
    if not path.exists():
        return []
    lines = csv.DictReader(io.StringIO(read_text(path).removeprefix("\ufeff")))
    if run.groups is None:
        return list(lines)
    return [line for line in lines if unguarded(line.get("group") or "") in run.groups]
