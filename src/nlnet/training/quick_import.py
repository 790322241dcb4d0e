"""Keeping Lightning from importing transformers, which would add a second to every process.

Lightning imports torchmetrics, whose BERTScore imports transformers if that is installed. So we
tell its text metrics that it is not. A program that wants them imports transformers first.
"""

import sys
from importlib.abc import MetaPathFinder

TEXT_METRICS = "torchmetrics.functional.text"


class HideTransformers(MetaPathFinder):
    """It finds no module. It only acts at the one moment between setting a flag and reading it."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name != TEXT_METRICS:
            return
        # A new list, since the import that called us is going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        flags = sys.modules.get("torchmetrics.utilities.imports")
        if flags is not None and "transformers" not in sys.modules:
            vars(flags)["_TRANSFORMERS_GREATER_EQUAL_4_4"] = False


def hide_transformers() -> None:
    if TEXT_METRICS not in sys.modules:
        sys.meta_path.insert(0, HideTransformers())
