"""The Flower plumbing under every strategy, so that a defence is one short function."""

import logging
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Message,
    MessageType,
    MetricRecord,
    RecordDict,
)
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from torch import Tensor

from fl_sim.errors import InputError, RunError
from fl_sim.federation.arrays import Layout
from fl_sim.federation.cohort import Cohort, CohortGrid, Equipment
from fl_sim.federation.replies import Inbox
from fl_sim.privacy.ledger import Charge, Ledger
from fl_sim.randomness import Streams
from fl_sim.training.loop import Plan
from fl_sim.training.workbench import Workbench

DROPPED = "dropped_clients"
_CONNECT_SECONDS = 600


@dataclass
class Round:
    """What a defence knows of a round, besides the updates. It never learns who is malicious."""

    number: int  # from 1
    expected: int  # the cohort size that was asked for; fixed, so it reveals nothing
    model: Tensor  # the global model, as one vector
    clients: list[int]  # who sent each row
    rng: np.random.Generator  # secret unless the run has a seed
    metrics: dict[str, float] = field(default_factory=dict)  # become columns of rounds.csv
    dropped: list[int] | None = None
    equipment: Equipment | None = None

    @property
    def workbench(self) -> Workbench:
        """The network, to run or train on the server."""
        return self._equipped().workbench

    @property
    def root(self) -> Plan:
        """The defence's `root_size` clean examples, trained as a client trains its own."""
        return self._equipped().root

    def noise(self, deviation: float) -> Tensor:
        """Gaussian noise in the shape of an update."""
        return torch.from_numpy(self.rng.normal(0, deviation, len(self.model))).float()

    def mean(self, updates: Iterable[Tensor]) -> Tensor:
        """The mean of the rows, in one pass."""
        return _mean(updates, torch.zeros_like(self.model))

    def keep(self, updates: Tensor, rows: Any) -> Tensor:
        """Filter by row numbers or a mask, and record who was dropped, to be scored."""
        kept = torch.arange(len(updates))[rows].reshape(-1).sort().values
        before, self.clients = self.clients, [self.clients[row] for row in kept.tolist()]
        self.dropped = [*(self.dropped or []), *sorted(set(before) - set(self.clients))]
        return updates if len(kept) == len(updates) else updates[kept]

    def _equipped(self) -> Equipment:
        if self.equipment is None:
            raise InputError("This strategy needs the network or root data of an fl-sim server.")
        return self.equipment


class Defence(Strategy):
    """A Flower strategy that is defined by `aggregate`, and is also a stage of a chain.

    Its attributes are its state: a checkpoint saves and restores them.
    """

    delta: float = 1e-5
    max_epsilon: float | None = None
    root_size: int = 0  # training examples that the server keeps from the clients, as `round.root`
    unit: ClassVar[Literal["client", "example"]] = "client"  # what the ledger's epsilon protects
    min_nodes: ClassVar[int] = 2  # how many to wait for, inside someone else's Flower app
    one_pass: ClassVar[bool] = False  # `aggregate` can take the rows one by one, as they arrive
    _open: tuple[Round, ArrayRecord, Layout, Cohort] | None = None

    def aggregate(self, updates: Tensor, round: Round) -> Tensor:
        """From a row for each client to one update, or to rows, which are then averaged."""
        raise NotImplementedError

    def announce(self) -> dict[str, float | bool]:
        """What clients are told: `clip`, and `project` to apply it after every batch."""
        return {}

    def check(self, cohort_size: int) -> None:
        """Raise `InputError` if cohorts of this size cannot work."""

    def check_model(self, workbench: Workbench) -> None:
        """Raise `InputError` if this network cannot work."""

    def multiplier(self, round_number: int, expected: int) -> float:
        """The round's Gaussian noise over the most that one client can add; 0 claims nothing."""
        return 0.0

    def epsilon_as_published(self, rate: float, rounds: int) -> float | None:
        """What the strategy's paper would report."""
        return None

    def __init_subclass__(cls) -> None:
        # These describe one `aggregate`, so a new one does not inherit them.
        if "aggregate" in vars(cls) or any(not issubclass(b, Defence) for b in cls.__bases__):
            for claim in {"multiplier", "epsilon_as_published", "one_pass"} - vars(cls).keys():
                setattr(cls, claim, getattr(Defence, claim))

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger()

    @property
    def epsilon(self) -> float | None:
        """The privacy spent so far at `delta`, or None if there is no guarantee."""
        spent = self.ledger.epsilon(self.delta)
        return spent if math.isfinite(spent) else None

    def cost(self, round_number: int, cohort: Cohort) -> Charge:
        multiplier = self.multiplier(round_number, cohort.expected)
        return Charge(multiplier, cohort.rate, cohort.population)

    def pay(self, round_number: int, cohort: Cohort) -> None:
        self.ledger.charge(self.cost(round_number, cohort))

    def affords(self, round_number: int, cohort: Cohort) -> bool:
        cost = self.cost(round_number, cohort)
        return self.max_epsilon is None or self.ledger.affords(cost, self.max_epsilon, self.delta)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if isinstance(grid, CohortGrid):
            cohort, streams, equipment = grid.cohort, grid.streams, grid.equipment
        else:
            if self.root_size or self.unit == "example":
                raise InputError(f"{type(self).__name__} needs fl-sim's own server and clients.")
            cohort, streams, equipment = self._everyone(grid), Streams(seed=None), None
            self.check(cohort.expected)
        if not self.affords(server_round, cohort):
            return []
        floats = {name: a.shape for name, a in arrays.items() if a.dtype.startswith("float")}
        layout = Layout(floats)  # counters, such as BatchNorm's, keep the server's value
        model = torch.from_numpy(layout.read(arrays))
        rng = streams.secret("noise", server_round)
        round = Round(server_round, cohort.expected, model, list(cohort.clients), rng)
        round.equipment = equipment
        self._open = (round, arrays, layout, cohort)
        told = ConfigRecord({**config, **self.announce(), "server-round": server_round})
        content = RecordDict({"arrays": arrays, "config": told})
        return [Message(content, node, MessageType.TRAIN) for node in cohort.clients]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if self._open is None:  # the budget is spent
            return None, None
        round, arrays, layout, cohort = vars(self).pop("_open")
        inbox = Inbox(round.clients, layout, round.model.numpy())
        round.clients = inbox.clients
        updates = _begun(inbox.rows(replies)) if self.one_pass else inbox.matrix(replies)
        self.pay(round.number, cohort)
        # An empty private round still gets its noise.
        if inbox.clients or self.multiplier(round.number, cohort.expected):
            arrays = _moved(arrays, layout, (round.model + self._step(updates, round)).numpy())
        metrics = MetricRecord({name: float(value) for name, value in round.metrics.items()})
        metrics["rejected"] = inbox.rejected
        if round.dropped is not None:
            metrics[DROPPED] = round.dropped
        return arrays, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []  # a client's own scores would be outside any guarantee

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None

    def summary(self) -> None:
        logging.getLogger("flwr").info("\t└──> %s", self)

    def _step(self, updates: Any, round: Round) -> Tensor:
        step = torch.as_tensor(self.aggregate(updates, round)).detach()
        if step.shape[-1:] != round.model.shape or step.ndim > 2:
            raise RunError(
                f"{type(self).__name__}.aggregate returned shape {tuple(step.shape)}, where an "
                f"update has {len(round.model)} values."
            )
        return average(step)

    def _everyone(self, grid: Grid) -> Cohort:
        """Without our harness nobody vouches for the sampling, so none is done or claimed."""
        deadline = time.monotonic() + _CONNECT_SECONDS
        while len(nodes := sorted(grid.get_node_ids())) < self.min_nodes:
            if time.monotonic() > deadline:
                raise RunError(f"Only {len(nodes)} of {self.min_nodes} nodes connected.")
            time.sleep(1)
        return Cohort(tuple(nodes), expected=len(nodes))


def average(updates: Tensor) -> Tensor:
    """The mean of the rows, or zero if there are none. A single update stays as it is."""
    return updates if updates.ndim == 1 else _mean(updates, torch.zeros(updates.shape[1]))


def _mean(rows: Iterable[Tensor], total: Tensor) -> Tensor:
    """Row by row, which is faster than a sum over a matrix's first axis."""
    count = 0
    for row in rows:
        total += row
        count += 1
    return total / max(count, 1)


def _begun(rows: Iterator[Tensor]) -> Iterator[Tensor]:
    """The same rows, with the first one read, which tells whether there are any."""
    return chain(list(islice(rows, 1)), rows)


def _moved(arrays: ArrayRecord, layout: Layout, vector: np.ndarray) -> ArrayRecord:
    """`arrays` with new values for the floats, each in its old place and type."""
    new = layout.write(vector)
    record = ArrayRecord()
    for name, old in arrays.items():
        array = new.get(name, old)
        record[name] = array if array.dtype == old.dtype else Array(array.numpy().astype(old.dtype))
    return record
