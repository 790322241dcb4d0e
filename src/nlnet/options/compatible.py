"""Refusing options that do not fit the model, before torch has loaded.

No option ever changes the model: `model=` or the data's config names it. So an option that is
meant for another network is refused, with the model that would take it.

`typed` is always the set of keys on the command line, as opposed to those that a config has set.
"""

from collections.abc import Collection

from nlnet.errors import InputError
from nlnet.models.spec import RESNETS, STAGES, TRANSFORMERS
from nlnet.options.schema import Options

TORCHVISION_MODELS = ("r3d_18", "mc3_18", "r2plus1d_18")
# The arch of each model that is a transformer.
TRANSFORMER_MODELS = {"dinov2" if arch == "vit" else arch: arch for arch in TRANSFORMERS}


def check_compatible(options: Options, made_for: str | None, typed: Collection[str]) -> None:
    """`made_for` is the model that the recipe was made for, or None if it suits any."""
    # Someone who names the model may pair it with any recipe, and gets the weights that it has.
    if "model" not in typed:
        if made_for == "tiny" and "model.pretrained" not in typed:
            _check_from_scratch(options)
        if options.model.name in TRANSFORMER_MODELS:
            _check_default_transformer(options, made_for)
    is_unfilled = options.model.pretrained is None and "model.pretrained" not in typed
    if options.model.name in TRANSFORMER_MODELS and is_unfilled:
        raise InputError(
            f"model={options.model.name} names no weights. Set model.pretrained=hf:owner/name, or "
            "model.pretrained=null for random ones."
        )
    _check_resnet_options(options, typed)
    check_stride(options.recipe.sampling, typed)


def check_stride(sampling: str | None, typed: Collection[str]) -> None:
    """Someone who gives a stride, and has not asked for uniform clips, expects it to count."""
    if sampling == "uniform" and "recipe.sampling" not in typed:
        for key in ("recipe.stride", "recipe.fps"):
            if key in typed:
                raise InputError(
                    f"{key} has no effect on clips that are spread over each video. "
                    "Leave it out, or add recipe.sampling=dense."
                )


def _check_from_scratch(options: Options) -> None:
    model = options.model
    if model.pretrained is not None:
        raise InputError(
            f"recipe={options.recipe.name} is for a small network with no pretrained weights, but "
            f"the default here is model={model.name}, which has some. "
            "Run the same command with model=tiny."
        )


def _check_default_transformer(options: Options, made_for: str | None) -> None:
    model, recipe = options.model, options.recipe
    if made_for is not None:
        raise _does_not_fit(options, f"recipe={recipe.name}", made_for)

    weights = str(model.pretrained).removeprefix("torchvision/")
    if weights in TORCHVISION_MODELS:
        raise _does_not_fit(options, f"model.pretrained={model.pretrained}", weights)
    if model.name != "dinov2" and weights.startswith("timm/"):
        raise _does_not_fit(options, f"model.pretrained={weights}", "dinov2")
    if model.name != "dinov2" and "network" in model.arch_options:
        raise _does_not_fit(options, "model.arch_options.network", "dinov2")
    if model.arch in (*TORCHVISION_MODELS, "timm"):
        raise _does_not_fit(options, f"model.arch={model.arch}", model.arch)
    for name, arch in TRANSFORMER_MODELS.items():
        if model.arch == arch and model.name != name:
            raise _does_not_fit(options, f"model.arch={arch}", name)

    option = _option_for_a_resnet(options)
    if option is not None:
        raise _does_not_fit(options, option, "c2d_r18")


def _option_for_a_resnet(options: Options) -> str | None:
    """The first option that a transformer, with other stages and no batch norm, cannot take."""
    model, recipe = options.model, options.recipe
    if model.arch not in TRANSFORMERS:
        return f"model.arch={model.arch}"
    for key in ("depth", "width", "geometry"):
        if getattr(model, key) is not None:
            return f"model.{key}={getattr(model, key)}"
    places = model.nl_at if isinstance(model.nl_at, list) else [model.nl_at]
    for place in places:
        if str(place).startswith(STAGES):
            return f"model.nl_at={place}"
    if model.frozen_bn:
        return "model.frozen_bn=true"
    if recipe.frozen_bn:
        return "recipe.frozen_bn=true"
    if recipe.train_from in STAGES:
        return f"recipe.train_from={recipe.train_from}"
    if recipe.geometry != "slowfast":
        return f"recipe.geometry={recipe.geometry}"
    return None


def _does_not_fit(options: Options, option: str, model: str) -> InputError:
    return InputError(
        f"{option} does not fit model={options.model.name}, the vision transformer that is the "
        f"default for this data. Run the same command with model={model}."
    )


def _check_resnet_options(options: Options, typed: Collection[str]) -> None:
    """Another backbone would ignore them. A config may have set them, so only typed ones count."""
    model = options.model
    if model.arch not in (None, *RESNETS):
        for key in ("depth", "geometry", "width"):
            if f"model.{key}" in typed and getattr(model, key):
                raise InputError(
                    f"model.{key} is for our ResNets, such as model=c2d_r18. "
                    "Set model.arch_options for another backbone."
                )
    if model.name not in TRANSFORMER_MODELS:
        return
    if model.arch in RESNETS:
        option = f"model.arch={model.arch}"
    elif "recipe.geometry" in typed and options.recipe.geometry != "slowfast":
        option = "recipe.geometry"
    else:
        return
    raise InputError(
        f"{option} is for our ResNets, such as model=c2d_r18, and not for model={model.name}."
    )
