"""Hydra's arguments, composed into one validated config for each cell.

Hydra's own launcher would run each cell as it composes it, so its parts are called directly.
"""

import argparse
import copy
import math
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.utils import _run_hydra, create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException
from pydantic import ValidationError

from fl_sim.config.schema import RunConfig, explain, flatten, suggestion
from fl_sim.errors import InputError
from fl_sim.tasks import task_module

CONF = "pkg://fl_sim.conf"
MAX_CELLS, _QUICK_CELLS = 10_000, 50
_SETS_A_VALUE = re.compile(r"[+~]*(?!hydra\.)(seed|rounds|out|\w+\.[\w.]+)(=|$)")


@dataclass(frozen=True)
class Request:
    """What one command asks for."""

    configs: list[RunConfig]
    labels: list[dict[str, str]]  # for each config, the swept keys and their values
    is_sweep: bool
    experiment: str | None


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = get_args_parser()
    parser.exit_on_error = False
    try:
        args, unknown = parser.parse_known_intermixed_args(arguments)
    except argparse.ArgumentError as error:
        raise InputError(f"{error}.") from None
    if unknown:
        raise InputError(f"{unknown[0]} is not an option; settings are written KEY=VALUE.")
    args.config_name = args.config_name or "config"
    for folder in (args.config_path, args.config_dir):
        if folder and not Path(folder).is_dir():
            raise InputError(f"The config folder {folder} does not exist.")
    # A user's own primary config still finds our groups.
    args.config_dir = args.config_dir or args.config_path
    args.config_path = None
    return args


def asks_for_information(args: argparse.Namespace) -> bool:
    return any((args.help, args.hydra_help, args.cfg, args.info, args.shell_completion))


def show_information(args: argparse.Namespace) -> None:
    hydra.version.setbase("1.3")
    # Hydra copies its repository deeply for each group that it lists, which doubles the wait.
    ConfigRepository.__deepcopy__ = lambda self, _: copy.copy(self)  # type: ignore[attr-defined]
    _run_hydra(args, get_args_parser(), show_information, CONF, args.config_name)


def compose(args: argparse.Namespace) -> Request:
    if asks_for_information(args):
        raise InputError("Flags that only print, such as --cfg, work on the command line alone.")
    hydra.version.setbase("1.3")
    search_path = create_config_search_path(CONF)
    if args.config_dir:
        folder = f"file://{Path(args.config_dir).resolve()}"
        search_path.prepend("command-line", folder, SearchPathQuery(provider="schema"))
    loader = ConfigLoaderImpl(search_path)

    @lru_cache(maxsize=256)
    def chosen(*choices: str) -> tuple[DictConfig, DictConfig]:
        """Our settings and Hydra's own. Composing is slow, and many cells choose the same files."""
        whole = loader.load_configuration(args.config_name, list(choices), RunMode.RUN)
        ours = OmegaConf.masked_copy(whole, [str(key) for key in whole if key != "hydra"])
        OmegaConf.set_struct(ours, True)
        return ours, whole.hydra

    def load(words: list[str]) -> tuple[DictConfig, DictConfig]:
        with _plain_errors(loader, args.config_name, words):
            ours, hydras = chosen(*filterfalse(_SETS_A_VALUE.match, words))
            ours = copy.deepcopy(ours)
            values = list(map(_parsed, filter(_SETS_A_VALUE.match, words)))
            loader._apply_overrides_to_config(values, ours)
            return ours, hydras

    with _plain_errors(loader, args.config_name, args.overrides):
        cells = _expand(args.overrides, loader)
        _, master = load(cells[0])
        is_sweep = args.multirun or master.mode == RunMode.MULTIRUN
        if is_sweep:
            preset = [f"{key}={values}" for key, values in (master.sweeper.params or {}).items()]
            cells = _expand([*preset, *args.overrides], loader)
    pairs = [dict(word.lstrip("+~").partition("=")[::2] for word in cell) for cell in cells]
    swept = [key for key in pairs[0] if len({cell[key] for cell in pairs}) > 1]
    if swept and not is_sweep:
        raise InputError(f"{swept[0]} has several values: add -m to sweep them, or write [a,b].")
    if len(cells) > _QUICK_CELLS:
        print(f"Checking {len(cells):,} cells before any starts.", file=sys.stderr)
    labels = [{key: cell[key] for key in swept} for cell in pairs]
    configs = []
    for cell, own in zip(cells, labels, strict=True):
        settings = load(cell)
        with naming_the_cell(own):
            configs.append(_validate(*settings))
    for shared in ("out", "runtime"):
        if any(getattr(config, shared) != getattr(configs[0], shared) for config in configs):
            raise InputError(f"{shared} cannot be swept: the cells of a sweep share it.")
    return Request(configs, labels, is_sweep, master.runtime.choices.get("experiment"))


@contextmanager
def naming_the_cell(labels: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        where = " ".join(f"{key}={value}" for key, value in labels.items())
        raise InputError(f"In the cell {where}: {error}" if where else str(error)) from error


def _expand(words: list[str], loader: ConfigLoaderImpl) -> list[list[str]]:
    overrides = OverridesParser.create(loader).parse_overrides(words)
    sizes = {
        override.get_key_element(): len(list(islice(override.sweep_iterator(), MAX_CELLS + 1)))
        for override in overrides
        if override.is_discrete_sweep()
    }
    if not 0 < math.prod(sizes.values()) <= MAX_CELLS:
        raise InputError(f"The sweep over {', '.join(sizes)} must have 1 to {MAX_CELLS:,} cells.")
    return BasicSweeper.split_arguments(overrides, max_batch_size=None)[0]


@lru_cache(maxsize=1024)
def _parsed(word: str) -> Override:
    return OverridesParser.create().parse_overrides([word])[0]


def _validate(ours: DictConfig, hydras: DictConfig) -> RunConfig:
    try:
        tree: Any = OmegaConf.to_container(ours, resolve=True, throw_on_missing=True)
        for group, choice in hydras.runtime.choices.items():
            if isinstance(tree.get(group), dict):
                tree[group] = {"name": choice, **tree[group]}
        return task_module(tree.get("task"), "config").Config.model_validate(tree)
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} needs a value.") from None
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}.") from None
    except ValidationError as error:
        raise InputError(explain(error)) from None


@contextmanager
def _plain_errors(loader: ConfigLoaderImpl, name: str, overrides: list[str]) -> Iterator[None]:
    try:
        yield
    except yaml.YAMLError as error:
        raise InputError(" ".join(str(error).split())) from None
    except HydraException as error:
        message = str(error) or str(error.__cause__)
        if isinstance(error, MissingConfigException) and error.options:
            group, _, choice = str(error.missing_cfg_file).rpartition("/")
            message = f"{group}={choice} does not exist; choose from {', '.join(error.options)}."
        elif unknown := re.match(r"Could not override '(.+?)'", message):
            known = _known_keys(loader, name, overrides)
            message = f"{unknown[1]} is not a setting here{suggestion(unknown[1], known)}"
            if isinstance(error.__cause__, ConfigKeyError | AttributeError) and "." in unknown[1]:
                message += f" (A plug-in's own key is written +{unknown[1]}=...)"
        elif word := getattr(error, "override", None):
            message = f"Cannot read '{word}': write KEY=VALUE, and quote a value with symbols."
        raise InputError(message.splitlines()[0]) from None


def _known_keys(loader: ConfigLoaderImpl, name: str, overrides: list[str]) -> list[str]:
    choices = [word for word in overrides if loader.get_group_options(word.partition("=")[0])]
    try:
        composed = loader.load_configuration(name, choices, RunMode.RUN)
    except HydraException:
        return []
    tree: Any = OmegaConf.to_container(composed)
    return [*tree, "experiment", *flatten({**tree, "hydra": None})]
