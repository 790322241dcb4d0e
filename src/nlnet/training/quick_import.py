"""Keeping Lightning from importing transformers, which would add a second to every process.

Lightning imports torchmetrics, whose BERTScore imports transformers if that is installed. So we
tell its text metrics that it is not. A program that wants them imports transformers first.
"""

import sys
from importlib.abc import MetaPathFinder


class HideTransformers(MetaPathFinder):
    """It finds no module. It only acts at the one moment between setting a flag and reading it."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "torchmetrics.functional.text" and "transformers" not in sys.modules:
            flags = sys.modules.get("torchmetrics.utilities.imports")
            if flags is not None:
                vars(flags)["_TRANSFORMERS_GREATER_EQUAL_4_4"] = False
