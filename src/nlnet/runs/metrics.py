"""metrics.csv: rows that a run appends as it goes, and that a resumed run continues."""

import csv
import io
from pathlib import Path

from nlnet.files import write_whole


def read_metrics(path: Path) -> list[dict[str, float]]:
    """Each row's filled cells. A last line that a crash cut short is left out."""
    whole_lines = path.read_text("utf-8").rpartition("\n")[0].splitlines()
    return [
        {name: (int if name in ("step", "epoch") else float)(cell) for name, cell in cells if cell}
        for cells in map(dict.items, csv.DictReader(whole_lines))
    ]


class MetricsFile:
    def __init__(self, path: Path, columns: list[str], steps_done: int) -> None:
        """Keeps the rows of the first `steps_done` steps. Later ones will be written again."""
        self.path, self.columns = path, columns
        rows = read_metrics(path) if steps_done and path.exists() else []
        self.earlier_rows = [row for row in rows if row["step"] < steps_done]
        text = io.StringIO()
        writer = csv.DictWriter(text, columns)
        writer.writeheader()
        writer.writerows(self.earlier_rows)
        write_whole(path, text.getvalue())

    def write(self, row: dict[str, float]) -> None:
        with self.path.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, self.columns).writerow(row)
