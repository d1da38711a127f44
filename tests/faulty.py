"""Plug-ins that go wrong on purpose."""

import os
import signal
import threading
from pathlib import Path

import torch
from torch import nn

from fl_sim.api import Defence
from fl_sim.clients import Backdoor, Honest
from fl_sim.strategies import CND


class Raises(Honest):
    def __init__(self, clients=None):
        self.clients = clients

    def plan(self, turn):
        if self.clients is None or turn.client in self.clients:
            raise KeyError("no luck")
        return super().plan(turn)


class Sends(Backdoor):
    def __init__(self, value):
        self.value = float(value)

    def finish(self, update, turn):
        return torch.full_like(update, self.value)


class KillsItsWorker(Backdoor):
    """In round 2, if the file `kill` is there to take."""

    def plan(self, turn):
        if turn.round == 2:
            try:
                Path("kill").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            except FileNotFoundError:
                pass
        return super().plan(turn)


class Crashes(Defence):
    def aggregate(self, updates, round):
        return 1 / 0


class Spy(Defence):
    """Records the cohort as a number."""

    def aggregate(self, updates, round):
        round.metrics["cohort"] = hash(tuple(round.clients)) % 2**32
        return updates


class Unsaveable(Defence):
    def __init__(self):
        self.lock, self.calls = threading.Lock(), 0

    def aggregate(self, updates, round):
        self.calls += 1
        return updates / self.calls


class FilteredCND(CND):
    def aggregate(self, updates, round):
        return super().aggregate(updates[updates.norm(dim=1).argsort()[:5]], round)


class Named(Defence):
    def __init__(self, label=""):
        self.label = label

    def aggregate(self, updates, round):
        round.metrics[self.label] = 1
        return updates


def wrong_input():
    return nn.Linear(3, 10)


class SaysWhereItRuns(Backdoor):
    """Writes this module's path to a file named for its worker's parent, which is a Ray node."""

    parent = os.getppid()  # read once: a killed node's worker is an orphan until its call ends

    def plan(self, turn):
        Path(f"node-{self.parent}").write_text(__file__)
        return super().plan(turn)
