"""The JSON files that describe a model of transformers, on Hugging Face or beside its weights."""

import json
from typing import Any

from nlnet.errors import InputError
from nlnet.weights.libraries import hub_file, local_file


def read_config(source: str, filename: str = "config.json") -> dict[str, Any]:
    """`source` is owner/name or a file of weights. The result is empty if it has no such file."""
    weights = local_file(source)
    path = weights.parent / filename if weights else hub_file(source, filename)
    if path is None or not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Download it again.") from error
