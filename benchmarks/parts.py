"""What the timed jobs leave out: every strategy, evaluation, the ledger, the report and errors."""

import argparse
import csv
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import fl_sim
from fl_sim.api import Charge, Ledger

CONF = Path(__file__).resolve().parents[1] / "conf"
ONE_BATCH = "data=mnist model=cnn clients.total=3000 clients.sampling=fixed local.epochs=1 seed=0"


def round_seconds(settings: str) -> float:
    with tempfile.TemporaryDirectory() as out, redirect_stdout(StringIO()):
        fl_sim.run([*settings.split(), "rounds=4", "runtime=local", f"out={out}"])
        with Path(out, "rounds.csv").open() as file:
            return statistics.median([float(row["seconds"]) for row in csv.DictReader(file)][1:])


def command_seconds(words: str, status: int = 0) -> float:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "fl_sim", *words.split()], capture_output=True)
    if done.returncode != status:
        sys.exit(done.stderr.decode())
    return time.perf_counter() - began


def strategies() -> None:
    """Each client trains one batch, so that the server's share shows."""
    for file in sorted(CONF.glob("strategy/*.yaml")):
        if file.stem not in ("custom", "chain"):
            seconds = round_seconds(f"{ONE_BATCH} eval.samples=20 strategy={file.stem}")
            print(f"strategy={file.stem}: {seconds:.2f} s a round", flush=True)


def evaluation() -> None:
    for model in ("mlp", "lenet", "cnn"):
        settings = f"{ONE_BATCH} model={model} clients.per_round=1 eval.samples=10000"
        print(f"model={model}: {round_seconds(settings):.3f} s a round, testing 10,000 images")


def ledger() -> None:
    kept, seconds = Ledger(), []
    for _ in range(10_000):
        began = time.perf_counter()
        kept.charge(Charge(3, 0.2))
        kept.epsilon(1e-5)
        seconds.append(time.perf_counter() - began)
    first, last = (1000 * statistics.mean(part) for part in (seconds[1:1000], seconds[-1000:]))
    print(f"Ledger: {first:.1f} ms a round in the first 1,000 of 10,000, {last:.1f} in the last")


def report() -> None:
    tiny = "rounds=2 local.epochs=1 eval.samples=100 clients.per_round=6"
    grid = "attack=none,single_pixel,badnets,blended strategy=fedavg,median,rlr,cdp,cnd"
    with tempfile.TemporaryDirectory() as out:
        swept = command_seconds(f"run -m {tiny} {grid} seed=range(50) out={out}")
        print(
            f"1,000 cells: {swept:.0f} s to run, {command_seconds(f'report {out}'):.1f} to report"
        )


def answers() -> None:
    commands = {"--help": 0, "run --help": 0, "list": 0, "run rounds=0": 2, "run strategy=cdn": 2}
    commands |= {"run strategy=cnd strategy.clip=-1": 2, "run strategy=cnd strategy.decay=2": 2}
    for words, status in commands.items():
        print(f"fl-sim {words}: {command_seconds(words, status):.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (answers, strategies, evaluation, ledger, report)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()
