"""Checking an argument that takes one of a few values."""

from collections.abc import Collection


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        valid = ", ".join(str(choice) for choice in choices)
        raise ValueError(f"{name}={value} is not valid. Choose from: {valid}.")
