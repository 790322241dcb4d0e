"""The values that a block's options take. They are checked before torch has loaded."""

from collections.abc import Collection

KINDS = ("gaussian", "embedded_gaussian", "dot_product", "concatenation")
EXTENTS = ("spacetime", "space", "time")
SUBSAMPLES = ("none", "before", "after")
NORMS = ("batch", "frozen", "none")
POSITIONS = ("none", "time")
CHOICES = {  # by their names in a `ModelSpec`
    "nl_extent": EXTENTS,
    "nl_subsample": SUBSAMPLES,
    "nl_norm": NORMS,
    "nl_position": POSITIONS,
}


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        valid = ", ".join(str(choice) for choice in choices)
        raise ValueError(f"{name}={value} is not valid. Choose from: {valid}.")
