"""The `fl-sim` command. Each subcommand imports only what it needs, so that errors come fast."""

import argparse
import gc
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

from fl_sim.errors import InputError, RunError
from fl_sim.runtime import GC_THRESHOLD

_FIRST_GROUPS = ("task", "experiment", "data", "model", "attack", "trigger", "strategy")


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 when done, 2 for bad config or input, and 1 for anything else."""
    arguments = sys.argv[1:] if arguments is None else arguments
    commands = "".join(f"  {name:9}{command.__doc__}\n" for name, command in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="fl-sim",
        usage="fl-sim COMMAND [--help] ...",
        description=f"Attack and defend federated learning.\n\ncommands:\n{commands}",
        epilog="Start with: fl-sim run experiment=demo",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("fl-sim"))
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    command = _COMMANDS[parser.parse_args(arguments[:1]).command]
    try:
        return command(arguments[1:])
    except BrokenPipeError:  # as in `fl-sim list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, RunError, OSError) as error:
        print(f"fl-sim: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("fl-sim: Interrupted. The same command continues from here.", file=sys.stderr)
        return 1


def _run(arguments: Sequence[str]) -> int:
    """one run, or with -m a sweep; settings are KEY=VALUE"""
    from fl_sim.config import compose

    args = compose.parse(arguments)
    if compose.asks_for_information(args):
        compose.show_information(args)
        return 0
    request = compose.compose(args)
    gc.set_threshold(GC_THRESHOLD)

    from fl_sim.runs.command import execute

    return int(any(result.status == "failed" for result in execute(request)))


def _report(arguments: Sequence[str]) -> int:
    """tables and figures from finished or partial runs"""
    parser = argparse.ArgumentParser(prog="fl-sim report", description=_report.__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="a run or a sweep")
    parser.add_argument("-o", "--out", type=Path, help="default: DIR, or ./report for several")
    args = parser.parse_args(arguments)

    from fl_sim.report.build import write_report, write_results
    from fl_sim.report.records import find_records
    from fl_sim.runs.folder import MANIFEST, REPORT

    records = find_records(args.folders)
    out = args.out or (args.folders[0] if len(args.folders) == 1 else Path("report"))
    is_run = (out / MANIFEST).exists()
    if is_run and [record.folder.path for record in records] != [out.resolve()]:
        raise InputError(f"{out} is a run's own folder: choose another with --out.")
    out.mkdir(parents=True, exist_ok=True)
    if not is_run:
        write_results(records, out)
    write_report(records, out)
    print(f"Wrote {out / REPORT}")
    return 0


def _list(arguments: Sequence[str]) -> int:
    """every task, data set, model, attack, strategy and experiment"""
    argparse.ArgumentParser(prog="fl-sim list", description=_list.__doc__).parse_args(arguments)
    from fl_sim import conf  # type: ignore[attr-defined]

    folder = Path(conf.__path__[0])
    groups = sorted(file.parent.name for file in folder.glob("*/*.yaml"))
    for group in dict.fromkeys([*_FIRST_GROUPS, *groups]):
        files = (folder / group).rglob("[!_]*.yaml")
        for file in sorted(files, key=lambda file: (file.parent, file.name)):
            choice = file.relative_to(folder / group).with_suffix("").as_posix()
            lines = file.read_text("utf-8").splitlines()
            about = next(line for line in lines if not line.startswith("# @"))
            print(f"{f'{group}={choice}':31} {about.lstrip('# ')}")
        print()
    return 0


def _epsilon(arguments: Sequence[str]) -> int:
    """what a setting costs in privacy, or the noise for a budget"""
    parser = argparse.ArgumentParser(
        prog="fl-sim epsilon",
        description=f"Says {_epsilon.__doc__}, without data or training.",
        epilog="example: fl-sim epsilon strategy=cnd rounds=300 --budget 3",
    )
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="as for `fl-sim run`")
    parser.add_argument("--budget", type=float, metavar="EPSILON", help="find the noise for it")
    args = parser.parse_intermixed_args(arguments)

    from fl_sim.config.compose import compose, parse

    is_backdoor = all(word == "task=backdoor" for word in args.settings if word.startswith("task="))
    request = compose(parse(["strategy=cnd"] * is_backdoor + args.settings))
    if request.is_sweep or request.configs[0].task != "backdoor":
        raise InputError("fl-sim epsilon takes one setting of task=backdoor, not a sweep.")

    from fl_sim.tasks.backdoor.forecast import forecast

    print(forecast(request.configs[0], args.budget))  # type: ignore[arg-type]
    return 0


def _deploy(arguments: Sequence[str]) -> int:
    """real clients, on Flower's SuperLink and SuperNodes"""
    from fl_sim.deploy.command import main

    return main(arguments)


_COMMANDS: dict[str, Callable[[Sequence[str]], int]] = {
    "run": _run,
    "report": _report,
    "list": _list,
    "epsilon": _epsilon,
    "deploy": _deploy,
}
