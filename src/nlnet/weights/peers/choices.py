"""Settings that the tensors leave open. None is ever guessed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from nlnet.errors import InputError
from nlnet.models.spec import ModelSpec

T = TypeVar("T")

SAME_SHAPES = ("embedded_gaussian", "dot_product")  # kinds that the tensors cannot tell apart


@dataclass
class Choices:
    path: Path
    source: str
    given: Mapping[str, Any]  # the command's options, by name; None where not given
    reasons: dict[str, str] = field(default_factory=dict)  # where each setting came from

    def settle(
        self, option: str, published: Sequence[T], stated: T | None = None, others: Sequence[T] = ()
    ) -> T:
        """What the file states, else the option, else the source's only published choice.

        `others` are what the source's code can run besides.
        """
        given = self.given.get(option)
        possible = [*published, *others]
        if stated is not None:
            if given not in (None, stated):
                raise InputError(
                    f"--{option} {given} contradicts {self.path}, which has {option}={stated}. "
                    f"Leave out --{option}."
                )
            self.reasons[option] = "the file"
            return stated
        if given is None and len(published) == 1:
            self.reasons[option] = f"the only choice that {self.source} published"
            return published[0]

        remedy = " or ".join(f"--{option} {value}" for value in dict.fromkeys(possible))
        if given is None:
            raise InputError(
                f"{self.path} does not record what --{option} sets, and {self.source} published "
                f"several such models. Add {remedy}; the published file's name says which."
            )
        if given not in possible:
            raise InputError(
                f"--{option} {given} does not fit the {self.source} model in {self.path}. "
                f"Use {remedy}."
            )
        self.reasons[option] = f"--{option}"
        return given

    def kind(self, spec: ModelSpec, *, stated: str | None = None, published: Sequence[str]) -> str:
        """The blocks' kind. `stated` is what the file's stored config says."""
        if spec.nl not in SAME_SHAPES:
            stated = str(spec.nl)
        return self.settle("nl", stated=stated, published=published, others=SAME_SHAPES)

    def unsupported(self, setting: str, value: object) -> InputError:
        return InputError(
            f"{self.path} was trained with {setting}={value}, which nlnet cannot compute. "
            f"Import a model with the settings of those that {self.source} published."
        )
