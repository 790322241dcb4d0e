"""From `key=value` arguments and the Hydra configs to plain values."""

import os
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError, safe_load

from nlnet.errors import InputError
from nlnet.options.compatible import check_compatible, check_stride
from nlnet.options.schema import (
    RESERVED,
    DataOptions,
    EvaluationOptions,
    Options,
    Protocol,
    TrainerOptions,
    parse,
    unknown_option,
)
from nlnet.runs.identity import DATA_PATHS

# A wheel has the configs inside the package, and a clone has them beside src/. They are found by
# path, since `import nlnet.configs` in a clone could give those of another, installed checkout.
_PACKAGE = Path(__file__).resolve().parents[1]
CONFIG_DIR = _PACKAGE / "configs"
if not CONFIG_DIR.is_dir():
    CONFIG_DIR = _PACKAGE.parents[1] / "configs"

CONFIG_ERRORS = (HydraException, OmegaConfBaseException, YAMLError, UnicodeDecodeError)
GROUPS = ("model", "recipe", "data", "trainer", "logger")
PATHS = ("run_dir", "model.pretrained", *DATA_PATHS)


def compose_options(
    overrides: Sequence[str],
    config_dir: str | Path | None = None,
    *,
    default_model: str | None = None,
) -> Options:
    """The checked options of one run. `default_model` replaces the model that the data names."""
    typed = {key_of(override) for override in overrides}
    if default_model is not None and "model" not in typed:
        overrides = [f"model={default_model}", *overrides]
    values, made_for = _compose_training(overrides, config_dir)
    options = parse(Options, values)
    check_compatible(options, made_for, typed)
    return options


def compose_values(
    overrides: Sequence[str], config_dir: str | Path | None = None
) -> dict[str, Any]:
    """The training config with `overrides`, unchecked. `config_dir` adds to each group."""
    values, _ = _compose_training(overrides, config_dir)
    return values


def _compose_training(
    overrides: Sequence[str], config_dir: str | Path | None
) -> tuple[dict[str, Any], str | None]:
    """The options' values, and the model that the recipe was made for."""
    for key in map(key_of, overrides):
        if key.partition(".")[0] == "needs":
            raise InputError(f"{key} cannot be set. Set the recipe's option, such as recipe.crop.")
    values = _compose("train", [prepare_override(item) for item in overrides], config_dir)
    # These two help to choose the options. They are no part of a run, and are not stored with it.
    values.pop("needs", None)
    made_for = values.get("recipe", {}).pop("made_for", None)
    return values, made_for


def compose_sweep(name: str, config_dir: Path | None) -> dict[str, Any]:
    return _compose(None, [f"+sweep={_quoted(name)}"], config_dir)["sweep"]


def compose_evaluation(
    name: str, checkpoint: dict[str, Any], overrides: Sequence[str], config_dir: str | Path | None
) -> EvaluationOptions:
    """The data and views that the checkpoint's run scored, except for what `overrides` set."""
    check_evaluation_keys(overrides)
    typed = {key_of(override) for override in overrides}
    composed = compose_values(overrides, config_dir)

    if "data" in typed:
        data = composed["data"]
    elif "options" in checkpoint["origin"]:
        data = dict(checkpoint["origin"]["options"]["data"])
        data["workers"] = None  # the number suited the machine that trained it
        data.update(_typed_values(composed, "data", typed))
    else:
        raise InputError(
            f"{name} was not trained here, so it names no data. "
            "Add some, such as data=folder data.root=videos/."
        )

    views = {key: checkpoint["preprocessing"][key] for key in Protocol.model_fields}
    check_stride(views["sampling"], typed)
    views.update(_typed_values(composed, "recipe", typed))

    trainer = composed["trainer"]
    if trainer.get("precision") == "auto":  # a run also scores in float32
        trainer["precision"] = "32-true"

    values = {
        "checkpoint": name,
        "run_dir": composed["run_dir"],
        "data": data,
        "recipe": views,
        "trainer": trainer,
        "plugins": composed["plugins"],
    }
    return parse(EvaluationOptions, values)


def _typed_values(values: dict[str, Any], section: str, typed: set[str]) -> dict[str, Any]:
    return {key: value for key, value in values[section].items() if f"{section}.{key}" in typed}


def check_evaluation_keys(overrides: Sequence[str]) -> None:
    """Refuse a key that an evaluation does not take. This needs no checkpoint, and so no torch."""
    valid = ["data", "run_dir", "plugins", *(f"recipe.{key}" for key in Protocol.model_fields)]
    sections = {
        "data": list(DataOptions.model_fields),
        "trainer": [*TrainerOptions.model_fields, *RESERVED],
    }
    for override in overrides:
        if "=" not in override and not override.startswith("~"):
            raise InputError(_not_an_option(override))
        key = key_of(override)
        section, _, rest = key.partition(".")
        if section in sections and rest:
            option = rest.partition(".")[0]
            if option not in sections[section]:
                raise InputError(unknown_option(f"{section}.", option, sections[section]))
        elif key not in valid:
            raise InputError(unknown_option("", key, [*valid, "data.*", "trainer.*"]))


def combinations(overrides: list[str]) -> list[list[str]]:
    """One list of overrides for each combination of the comma-separated values."""
    try:
        prepared = [prepare_override(item) for item in overrides]
        parsed = OverridesParser.create().parse_overrides(prepared)
    except HydraException as error:
        raise InputError(_explain(error)) from None
    choices = []
    for given, item in zip(overrides, parsed, strict=True):
        if not item.is_sweep_override():
            choices.append([str(item.input_line)])
        elif item.is_discrete_sweep() and not isinstance(item.value(), Glob):
            key = item.get_key_element()
            choices.append([f"{key}={value}" for value in item.sweep_string_iterator()])
        else:
            raise InputError(f"A sweep cannot take {given}. List the values, or use range().")
    return [list(combination) for combination in product(*choices)]


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def recipes_adapt_to(arch: str) -> bool:
    return arch in safe_load((CONFIG_DIR / "needs.yaml").read_text("utf-8"))["needs"]


def plugin_folders(config_dir: str | Path | None) -> tuple[str, ...]:
    """Absolute, so that they hold in every process of a job."""
    return tuple(os.path.abspath(folder) for folder in (".", config_dir) if folder)


def prepare_override(argument: str) -> str:
    """Adapt `key=value` for Hydra. Any other argument passes unchanged.

    Hydra refuses a key that its configs lack, without saying which keys exist. We have it accept
    every key: `trainer.*` then takes all of Lightning's arguments, and our own check of the
    options lists the valid ones.
    """
    match = re.fullmatch(r"(\+{0,2})(\w[\w.-]*)=(.*)", argument, flags=re.DOTALL)
    if match is None:
        return argument
    prefix, key, value = match.groups()
    if key.startswith("hydra."):
        return argument
    if key in GROUPS:
        # Quoted, null or 50 is a name like any other wrong one, and Hydra lists the right ones.
        if re.fullmatch(r"null|true|false|[-\d._]+", value, flags=re.IGNORECASE):
            return f"{prefix}{key}={_quoted(value)}"
        return argument
    if prefix == "+" and "." not in key:  # a user's own config group, as in +experiment=mine
        return argument
    if _needs_quotes(key, value):
        value = _quoted(value)
    return f"++{key}={value}"


def _needs_quotes(key: str, value: str) -> bool:
    """Hydra rejects the accents and brackets of ordinary paths, and reads 2024_01 as a number.

    Commas separate a sweep's values, but not in a path that exists, nor in its one run_dir.
    """
    if key == "data.group_pattern":
        is_quoted = re.fullmatch(r"""(['"]).*\1""", value)
        return value != "null" and not is_quoted
    if key in PATHS and "," in value and os.path.exists(os.path.expanduser(value)):
        return True
    try:
        (override,) = OverridesParser.create().parse_overrides([f"key={value}"])
    except OverrideParseException:
        return True
    if override.is_sweep_override():
        return key == "run_dir"
    if key in PATHS and os.sep == "\\" and "\\" in value and value[0] not in "'\"":
        return True  # Hydra would find escapes in \\server\videos and in videos\(old)
    return key in PATHS and isinstance(override.value(), int | float)


def _quoted(text: str) -> str:
    """In Hydra's single quotes, where a backslash is special only before a quote."""
    return QuotedString(text, Quote.single).with_quotes()


def _compose(
    name: str | None, overrides: list[str], config_dir: str | Path | None
) -> dict[str, Any]:
    if config_dir is not None:
        folder = Path(config_dir)
        _check_config_dir(folder)
        address = _quoted(f"file://{folder.absolute()}")
        overrides = [*overrides, f"hydra.searchpath=[{address}]"]

    # Hydra allows one instance, and the caller may be a Hydra program itself.
    callers_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().hydra = None
    try:
        with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
            return _to_values(compose(name, overrides))
    except CONFIG_ERRORS as error:
        raise InputError(_explain(error)) from None
    finally:
        GlobalHydra.instance().hydra = callers_hydra


def _to_values(config: DictConfig) -> dict[str, Any]:
    try:
        values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{error.full_key} has no usable value. {reason}") from None
    assert isinstance(values, dict)
    return {str(key): value for key, value in values.items()}


def _check_config_dir(config_dir: Path) -> None:
    if not config_dir.is_dir():
        raise InputError(f"--config-dir {config_dir} is not a folder. Check the path.")
    for path in [*config_dir.glob("*.yaml"), *config_dir.glob("*/*.y*ml")]:
        if path.suffix == ".yml" and path.parent.name in (*GROUPS, "sweep"):
            raise InputError(f"Hydra reads only .yaml files. Rename {path} to {path.stem}.yaml.")
        if path.suffix == ".yaml" and "\ufffd" in path.read_text("utf-8", errors="replace"):
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        ours = CONFIG_DIR / path.relative_to(config_dir)
        if ours.is_file() and ours.read_bytes() != path.read_bytes():
            raise InputError(
                f"Hydra would use nlnet's own {path.name} in place of {path}. Rename it."
            )


def _explain(error: Exception) -> str:
    """Hydra's message without its list of search paths."""
    if isinstance(error, OverrideParseException) and "=" not in error.override:
        return _not_an_option(error.override)
    return str(error).split("Config search path")[0].strip()


def _not_an_option(argument: str) -> str:
    return f"{argument} is not an option. Write key=value, and quote a value with spaces."
