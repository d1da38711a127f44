"""The timed jobs, and the plain PyTorch that the peers run them with."""

import gzip
import json
import os
import statistics
import time
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

BATCH_SIZE, LR = 20, 0.04


class Job(NamedTuple):
    model: str
    clients: int
    cohort: int
    rounds: int
    clip: float | None = None
    data: str = "mnist"
    tested: int = 2000
    alpha: float | None = None  # of a Dirichlet split
    attackers: int = 0  # in every round, each training for ATTACK_EPOCHS


ATTACK_EPOCHS, PLUGINS = 50, ("Chained", "Branched", "Normalised")
WIDE = 12_600  # hidden units, for ten million weights
JOBS = {
    "light": Job("lenet", 1000, 100, 30),
    "heavy": Job("cnn", 100, 20, 6, clip=1.0),
    "resnet": Job("resnet18", 500, 4, 4, data="cifar10", tested=200),
    "chained": Job("Chained", 1000, 40, 10),
    "branched": Job("Branched", 1000, 40, 10),
    "normalised": Job("Normalised", 500, 10, 6, data="cifar10", tested=500),
    "uneven": Job("lenet", 1000, 100, 15, alpha=0.3),
    "large": Job("mlp", 1000, 20, 4, tested=200),
    "attackers": Job("lenet", 1000, 20, 8, attackers=4),
}


class Chained(nn.Module):
    """A user's model, written as tutorials write one."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 10, 5), nn.Conv2d(10, 20, 5)
        self.hidden, self.head = nn.Linear(320, 50), nn.Linear(50, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.max_pool2d(self.first(x).relu(), 2)
        x = nn.functional.max_pool2d(self.second(x).relu(), 2)
        return self.head(self.hidden(x.view(len(x), -1)).relu())


class Branched(nn.Module):
    """A user's model with a skip connection, which fl-sim trains one client at a time."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 16, 5), nn.Conv2d(16, 16, 3, padding=1)
        self.head = nn.Linear(576, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.max_pool2d(self.first(x).relu(), 2)
        return self.head(nn.functional.max_pool2d((x + self.second(x)).relu(), 2).flatten(1))


class Normalised(nn.Module):
    """A user's VGG-like model, with BatchNorm and `view`."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for inputs, outputs in pairwise([3, 32, 32, 64, 64]):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
            self.features.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
            if inputs == outputs:
                self.features.append(nn.MaxPool2d(2))
        self.head = nn.Linear(4096, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x).view(len(x), -1))


def network(job: Job) -> nn.Module:
    """The same function and parameter names as fl-sim's model, in the usual order of layers."""
    torch.manual_seed(0)
    if job.model in PLUGINS:
        return globals()[job.model]()
    if job.model == "resnet18":
        from fl_sim.models import resnet18

        return resnet18((3, 32, 32), 10)
    if job.model == "mlp":
        return nn.Sequential(nn.Flatten(), nn.Linear(784, WIDE), nn.ReLU(), nn.Linear(WIDE, 10))
    if job.model == "lenet":
        layers = [nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5)]
        widths = [256, 120, 84, 10]
    else:
        layers = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3)]
        widths = [9216, 128, 10]
    layers += [nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def autocast() -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, os.environ.get("PRECISION") == "bfloat16")


@cache
def examples(job: Job, is_test: bool = False) -> tuple[Tensor, Tensor]:
    root = Path(os.environ["FL_SIM_DATA"])
    if job.data == "cifar10":
        files = root.glob(f"cifar-10-batches-bin/{'test' if is_test else 'data'}_batch*.bin")
        rows = torch.tensor(np.concatenate([np.fromfile(file, np.uint8) for file in sorted(files)]))
        rows = rows.view(-1, 3073)
        mean, std = torch.tensor([[0.4914, 0.4822, 0.4465], [0.247, 0.2435, 0.2616]])[..., None]
        images = (rows[:, 1:].view(-1, 3, 1024) / 255 - mean) / std
        return images.view(-1, 3, 32, 32), rows[:, 0].long()
    stem = root / "MNIST" / "raw" / ("t10k" if is_test else "train")
    pixels, labels = (
        torch.tensor(np.frombuffer(gzip.decompress(Path(path).read_bytes()), np.uint8)[header:])
        for path, header in (
            (f"{stem}-images-idx3-ubyte.gz", 16),
            (f"{stem}-labels-idx1-ubyte.gz", 8),
        )
    )
    return (pixels.view(-1, 1, 28, 28) / 255 - 0.1307) / 0.3081, labels.long()


@cache
def shards(job: Job) -> list[np.ndarray]:
    labels, rng = examples(job)[1].numpy(), np.random.default_rng(0)
    owners = np.arange(len(labels)) % job.clients
    for label in range(10) if job.alpha else ():
        rows = job.clients + np.flatnonzero(labels[job.clients :] == label)  # none is left empty
        owners[rows] = rng.choice(
            job.clients, len(rows), p=rng.dirichlet([job.alpha] * job.clients)
        )
    return np.split(owners.argsort(kind="stable"), np.bincount(owners).cumsum()[:-1])


def examples_of(client: int, job: Job) -> tuple[Tensor, Tensor]:
    """An attacker's are repeated, which takes as many steps as its epochs would."""
    rows = np.tile(shards(job)[client], ATTACK_EPOCHS if client < job.attackers else 1)
    images, labels = examples(job)
    return images[rows], labels[rows]


@torch.no_grad()
def accuracy(model: nn.Module, job: Job) -> float:
    images, labels = (part[: job.tested] for part in examples(job, is_test=True))
    scores = torch.cat([model(batch) for batch in images.split(100)])
    return float((scores.argmax(dim=1) == labels).float().mean())


class Stopwatch:
    """Tests the model after each round, and prints the line that compare.py reads."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.times: list[float] = []
        self.accuracy = 0.0

    def lap(self, model: nn.Module) -> None:
        self.accuracy = accuracy(model, self.job)
        self.times.append(time.time())

    def report(self) -> None:
        seconds = statistics.median(end - start for start, end in pairwise(self.times))
        print(json.dumps({"seconds": seconds, "first": self.times[0], "accuracy": self.accuracy}))
