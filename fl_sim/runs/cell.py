"""A validated run, known by a digest of all that decides its result."""

import hashlib
import json
import platform
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from fl_sim.config.components import forget_data
from fl_sim.config.schema import RunConfig
from fl_sim.config.sources import find_plugins, source_digests
from fl_sim.errors import RunError
from fl_sim.runtime.client_app import StackingClientApp
from fl_sim.task import History, Task
from fl_sim.tasks import task_module


@dataclass(frozen=True)
class Cell:
    identity: str
    config: RunConfig = field(compare=False)
    inputs: dict[str, str] = field(compare=False)  # by group, a digest of its data and code
    history: History | None = field(compare=False)
    width: int = field(compare=False)
    device: str = field(compare=False)


def start_afresh() -> None:
    """Files may have changed since this process last ran a command."""
    find_plugins()
    for forget in (forget_data, task_of.cache_clear, client_app_of.cache_clear):
        forget()


def validate(config: RunConfig) -> Cell:
    """Build the task once, which raises `InputError` for anything that would stop it."""
    task, inputs = _build(config)
    history = task.history()
    if history:
        history = History(digest_of(history.key), history.rounds)
    identity = digest_of([config.essentials(), inputs])
    return Cell(identity, config, inputs, history, task.width, task.device)


@lru_cache(maxsize=16)
def task_of(cell: Cell) -> Task:
    task, inputs = _build(cell.config)
    for name, digest in cell.inputs.items():
        if inputs.get(name) != digest:
            raise RunError(
                f"The files of {name} on {platform.node()} are not those that the command began "
                "with. If they have changed since, run it again; on a cluster, copy them there."
            )
    return task


@lru_cache(maxsize=4)
def client_app_of(cell: Cell) -> StackingClientApp:
    return task_of(cell).client_app()


def _build(config: RunConfig) -> tuple[Task, dict[str, str]]:
    sources = {group: source_digests(node) for group, node in config.essentials().items()}
    task = task_module(config.task, "task").build(config)
    files = task.inputs()
    used = [group for group, code in sources.items() if code or group in files]
    return task, {group: digest_of([files.get(group), sources[group]]) for group in used}


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
