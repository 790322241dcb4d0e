"""Refusing a wrong block before torch has loaded, which takes seconds. `resolve` checks in full."""

import sys

from nlnet.errors import InputError
from nlnet.nn.options import CHOICES, KINDS, check_choice
from nlnet.options.schema import Options

# A test holds these to the registry, which needs torch.
RELATIVES = ("squeeze_excite", "global_context", "disentangled", "double_attention")
CONTROLS = ("no_reach", "time_code")


def check_block_names(options: Options) -> Options:
    if options.plugins or "nlnet.nn.registry" in sys.modules:  # there may be blocks of the user's
        return options
    model = options.model
    kinds = model.nl if isinstance(model.nl, list) else [model.nl or "none"]
    try:
        for kind in kinds:
            check_choice("nl", kind, ("none", *KINDS, *RELATIVES, *CONTROLS))
    except ValueError as error:
        raise InputError(f"model.{error} One of your own needs plugins=[its_module].") from None
    if model.nl in (*RELATIVES, *CONTROLS):  # each of which takes other options
        return options
    try:
        for key, choices in CHOICES.items():
            if getattr(model, key) is not None:
                check_choice(key, getattr(model, key), choices)
    except ValueError as error:
        raise InputError(f"model.{error}") from None
    return options
