"""From `key=value` arguments and the Hydra configs to plain values."""

import copy
import os
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError, safe_load

from nlnet.errors import InputError
from nlnet.options.compatible import check_compatible, check_stride
from nlnet.options.schema import EvaluationOptions, Options, Protocol, parse, unknown_option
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


def prepare_override(argument: str) -> str:
    """Adapt `key=value` for Hydra. Any other argument passes unchanged.

    Hydra refuses a key that its configs lack, without saying which keys exist. We have it accept
    every key: `trainer.*` then takes all of Lightning's arguments, and our own check of the
    options lists the valid ones.
    """
    match = re.fullmatch(r"(\+{0,2})(\w[\w.-]*)=(.*)", argument, flags=re.DOTALL)
    if match is None or match[2].startswith("hydra."):
        return argument
    prefix, key, value = match.groups()
    if key in GROUPS:
        # Quoted, null is a name like any other wrong one, and Hydra lists the right ones.
        return f"{key}='null'" if value == "null" else argument
    if prefix == "+" and "." not in key:  # a user's own config group, as in +experiment=mine
        return argument
    return f"++{key}={_quoted(value) if _needs_quotes(key, value) else value}"


def _quoted(text: str) -> str:
    return "'" + re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + (m[2] and "\\'"), text) + "'"


def _needs_quotes(key: str, value: str) -> bool:
    """Hydra rejects the accents and brackets of ordinary paths, and reads 2024_01 as a number.

    Commas separate a sweep's values, but not in a path that exists, nor in its one run_dir.
    """
    if key == "data.group_pattern":
        return value != "null" and not re.fullmatch(r"""(['"]).*\1""", value)
    if key in PATHS and "," in value and os.path.exists(os.path.expanduser(value)):
        return True
    try:
        (override,) = OverridesParser.create().parse_overrides([f"key={value}"])
    except OverrideParseException:
        return True
    if override.is_sweep_override():
        return key == "run_dir"
    return key in PATHS and isinstance(override.value(), int | float)


def _to_values(config: DictConfig) -> dict[str, Any]:
    try:
        values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{error.full_key} has no usable value. {reason}") from None
    assert isinstance(values, dict)
    return {str(key): value for key, value in values.items()}


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def combinations(overrides: list[str]) -> list[list[str]]:
    """One list of overrides for each combination of the values that Hydra would sweep over."""
    try:
        parsed = OverridesParser.create().parse_overrides(list(map(prepare_override, overrides)))
    except HydraException as error:
        raise InputError(explain(error)) from None
    choices = [
        [f"{item.get_key_element()}={value}" for value in item.sweep_string_iterator()]
        if item.is_discrete_sweep()
        else [str(item.input_line)]
        for item in parsed
    ]
    return [list(combination) for combination in product(*choices)]


def compose_options(
    overrides: Sequence[str], config_dir: str | Path | None = None, *, in_sweep: bool = False
) -> Options:
    """The checked options of one run."""
    values = _compose("train", list(map(prepare_override, overrides)), config_dir)
    options = parse(Options, _only_options(values))
    check_compatible(options, values["recipe"].get("made_for"), set(map(key_of, overrides)))
    return options


def _only_options(values: dict[str, Any]) -> dict[str, Any]:
    """Without the two entries that only serve to choose the options."""
    options = copy.deepcopy(values)
    options.pop("needs", None)
    options.get("recipe", {}).pop("made_for", None)
    return options


def recipes_adapt_to(arch: str) -> bool:
    return arch in safe_load((CONFIG_DIR / "needs.yaml").read_text("utf-8"))["needs"]


def compose_evaluation(
    name: str, checkpoint: dict[str, Any], overrides: Sequence[str], config_dir: str | Path | None
) -> EvaluationOptions:
    """The checkpoint's own data and views, except for what `overrides` set."""
    composed, keys = compose_values(overrides, config_dir), list(map(key_of, overrides))
    valid = ["data", "run_dir", "plugins", *(f"recipe.{key}" for key in Protocol.model_fields)]
    for key in keys:
        if key not in valid and not key.startswith(("data.", "trainer.")):
            raise InputError(unknown_option("", key, [*valid, "data.*", "trainer.*"]))
    if composed["trainer"].get("precision") == "auto":  # a run also scores in float32
        composed["trainer"]["precision"] = "32-true"

    def typed(section: str) -> dict[str, Any]:
        return {k: v for k, v in composed[section].items() if f"{section}.{k}" in keys}

    if "data" in keys:
        data = composed["data"]
    elif "options" in checkpoint["origin"]:
        data = checkpoint["origin"]["options"]["data"] | {"workers": None} | typed("data")
    else:
        raise InputError(
            f"{name} was not trained here, so it names no data. "
            "Add some, such as data=folder data.root=videos/."
        )
    views = {key: checkpoint["preprocessing"][key] for key in Protocol.model_fields}
    check_stride(views["sampling"], keys)
    values = {key: composed[key] for key in ("run_dir", "trainer", "plugins")}
    values |= {"checkpoint": name, "data": data, "recipe": views | typed("recipe")}
    return parse(EvaluationOptions, values)


def check_evaluation(overrides: Sequence[str], config_dir: str | Path | None) -> None:
    """Try `overrides` on a stand-in for the checkpoint, since reading that loads torch."""
    views = {**dict.fromkeys(Protocol.model_fields, 1), "sampling": "dense"}
    compose_evaluation("", {"preprocessing": views}, ["data=builtin", *overrides], config_dir)


def plugin_folders(config_dir: str | Path | None) -> tuple[str, ...]:
    """Absolute, so that they hold in every process of a job."""
    return tuple(os.path.abspath(folder) for folder in (".", config_dir) if folder)


def compose_values(
    overrides: Sequence[str], config_dir: str | Path | None = None
) -> dict[str, Any]:
    """The training config with `overrides`. A group's choices include those in `config_dir`."""
    return _only_options(_compose("train", list(map(prepare_override, overrides)), config_dir))


def compose_sweep(name: str, config_dir: Path | None) -> dict[str, Any]:
    return _compose(None, [f"+sweep={_quoted(name)}"], config_dir)["sweep"]


def check_config_dir(config_dir: Path) -> None:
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


def _compose(
    name: str | None, overrides: list[str], config_dir: str | Path | None
) -> dict[str, Any]:
    if config_dir is not None:
        check_config_dir(config_dir := Path(config_dir))
        overrides = [*overrides, f"hydra.searchpath=[{_quoted(f'file://{config_dir.absolute()}')}]"]
    # Hydra allows one instance, and the caller may be a Hydra program itself.
    outer, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
            return _to_values(compose(name, overrides))
    except CONFIG_ERRORS as error:
        raise InputError(explain(error)) from None
    finally:
        GlobalHydra.instance().hydra = outer


def explain(error: Exception) -> str:
    """Hydra's message without its list of search paths."""
    if isinstance(error, OverrideParseException) and "=" not in error.override:
        return f"{error.override} is not an option. Write key=value, and quote a value with spaces."
    return str(error).split("Config search path")[0].strip()
