"""The server: it sees only noisy sums, and steps the optimiser or averages the clients' models."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from fl_sim.errors import RunError
from fl_sim.federation.arrays import Layout
from fl_sim.federation.replies import Inbox
from fl_sim.privacy.ledger import Ledger
from fl_sim.runs.result import Privacy, Row
from fl_sim.task import Outcome, Server, Stop
from fl_sim.tasks.fairness.client_app import ARRAYS, COUNTS, ORDER, SPENT
from fl_sim.tasks.fairness.evaluation import evaluate
from fl_sim.tasks.fairness.guarantee import describe
from fl_sim.tasks.fairness.learner import Learner, Parts, phases
from fl_sim.tasks.fairness.metrics import Scores, is_adequate, scores
from fl_sim.tasks.fairness.networks import Networks
from fl_sim.tasks.fairness.predictor import Predictor

if TYPE_CHECKING:
    from fl_sim.tasks.fairness.task import FairnessTask

PATIENCE = 5  # turns that every client may miss in a row before the run fails
Answers = tuple[list[int], np.ndarray]  # who sent a sound reply, and a row for each
_CURVES = ("accuracy", "parity_gap", "odds_gap", "positive_rate")


class FairnessServer(Server):
    def __init__(self, task: "FairnessTask") -> None:
        self.task, self.config, self.budget = task, task.config, task.budget
        self.networks = Networks(task.schema.width, self.config)
        self.layout = Layout({"model": (self.networks.size,)})
        self.ledgers = {str(client): Ledger() for client in range(task.nodes)}
        self.counts = np.full((task.nodes, 4), np.nan)  # noisy; NaN until a client has answered
        self.counted: set[int] = set()  # those charged for counts, which they draw only once
        self.spent: set[int] = set()
        self.silent_rounds = 0
        self._begin(attempt=0)

    def step(self, number: int, grid: Grid) -> Row:
        attempt, turn = divmod(number - 1, self.config.rounds_per_attempt)
        if attempt > self.attempt:
            self._retry(attempt)
        size, steps = self.config.cohort_size, self.config.local.steps
        cohort = sorted((turn * size + place) % self.task.nodes for place in range(size))
        self._count(grid, cohort)
        self.answered: set[int] = set()
        if steps == 1:
            self.learner.step(turn, partial(self._gradient, grid, cohort, turn))
        else:
            self._average(grid, cohort, turn * steps)
        self._check(number)
        attempts = {"attempt": attempt + 1} if self.config.recipe.attempts > 1 else {}
        return {"clients": len(self.answered), **attempts}

    def observe(self, number: int, task: Any) -> Row:
        if number % self.config.eval.every and number % self.config.rounds_per_attempt:
            return {}
        scored = self._scores()
        row = {name: value for name in _CURVES if (value := scored[name]) is not None}
        if self.budget.is_bounded and self.task.schema.public:
            delta = self.config.fairness.delta
            row["epsilon"] = max(ledger.epsilon(delta) for ledger in self.ledgers.values())
        return row

    def state(self) -> dict[str, Any]:
        kept = ("ledgers", "counts", "counted", "spent", "silent_rounds", "attempt", "has_learnt")
        own = {name: getattr(self, name) for name in kept}
        return {"own": own, "model": self._vector, "optimiser": self.learner.optimiser}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state["own"])
        self.networks.load(state["model"])

    def secret_ledgers(self) -> dict[str, Ledger]:
        return self.ledgers if self.budget.is_bounded and self.config.seed is None else {}

    def outcome(self, rows: list[Row]) -> Outcome:
        if not self.has_learnt:
            raise RunError("No client gave a usable update, so there is no model.")
        model = self._model()
        metrics = evaluate(model, self.task.test, self.task.people)
        if self.config.recipe.attempts > 1:
            metrics |= {"attempts": self.attempt + 1, "adequate": int(is_adequate(metrics))}
        return Outcome(metrics, model.save())

    def privacy(self, rows: list[Row]) -> Privacy:
        return describe(self.budget, self.task.schema, self.ledgers.values())

    def _begin(self, attempt: int) -> None:
        self.attempt, self.has_learnt = attempt, False
        self.networks.initialise(self.task.streams.public("model", attempt))
        self.learner = Learner(self.networks, self.config)

    def _retry(self, attempt: int) -> None:
        if is_adequate(self._scores()):
            raise Stop("finished", f"Attempt {attempt} passed the adequacy rule.")
        if attempt == self.config.recipe.attempts or len(self.spent) == self.task.nodes:
            raise Stop("finished", "No attempt passed the adequacy rule.")
        self._begin(attempt)

    def _count(self, grid: Grid, cohort: Sequence[int]) -> None:
        missing = [client for client in cohort if np.isnan(self.counts[client, 0])]
        for client in set(missing) - self.counted:
            is_paid = self.budget.pay(self.ledgers[str(client)], self.budget.counts)
            (self.counted if is_paid else self.spent).add(client)
        senders, counts = self._ask(grid, missing, MessageType.QUERY, RecordDict(), COUNTS)
        self.counts[senders] = counts

    def _gradient(
        self, grid: Grid, cohort: Sequence[int], step: int, parts: Parts
    ) -> np.ndarray | None:
        order = {"step": step, "phase": phases(self.config).index(parts)}
        senders, sums = self._train(grid, cohort, order, releases=1)
        if not senders:
            return None
        expected = self.config.recipe.sample_rate * self._sizes(senders).sum()
        return (sums.sum(axis=0, dtype=float) / expected).astype(np.float32)

    def _average(self, grid: Grid, cohort: Sequence[int], step: int) -> None:
        releases = self.config.local.steps * len(phases(self.config))
        order = {"step": step, "attempt": self.attempt}
        senders, models = self._train(grid, cohort, order, releases)
        if senders:
            self.networks.load(np.average(models, axis=0, weights=self._sizes(senders)))

    def _train(self, grid: Grid, cohort: Sequence[int], order: dict, releases: int) -> Answers:
        """Each client is charged before it is asked, whether or not its reply arrives."""
        ready = [client for client in cohort if not np.isnan(self.counts[client, 0])]
        for client in set(ready) - self.spent:
            if not self.budget.pay(self.ledgers[str(client)], self.budget.release, releases):
                self.spent.add(client)
        order = order | {"weights": self._weights().tolist()}
        content = RecordDict({ARRAYS: self.layout.write(self._vector), ORDER: ConfigRecord(order)})
        senders, rows = self._ask(grid, ready, MessageType.TRAIN, content, self.layout)
        self.answered.update(senders)
        return senders, rows

    def _ask(
        self, grid: Grid, clients: Sequence[int], kind: str, content: RecordDict, layout: Layout
    ) -> Answers:
        asked = [client for client in clients if client not in self.spent]
        messages = [Message(content, client, kind) for client in asked]
        replies = list(grid.send_and_receive(messages)) if asked else []
        refused = (
            r.metadata.src_node_id for r in replies if r.has_error() and r.error.code == SPENT
        )
        self.spent.update(set(refused).intersection(asked))
        inbox = Inbox(asked, layout, np.zeros(layout.size, np.float32))
        rows = inbox.matrix(replies).numpy()
        return inbox.clients, rows

    def _weights(self) -> np.ndarray:
        """For each cell of group and label, so that groups (for odds: cells) count equally."""
        if not self.config.recipe.balance:
            return np.ones(4)
        table = np.nansum(self.counts, axis=0).clip(min=self._floor).reshape(2, 2)
        if self.config.fairness.variant == "parity":
            return np.repeat(table.sum() / (2 * table.sum(axis=1)), 2)
        return (table.sum() / (4 * table)).ravel()

    def _sizes(self, clients: Sequence[int]) -> np.ndarray:
        return self.counts[clients].sum(axis=1).clip(min=self._floor)

    def _check(self, number: int) -> None:
        if not np.isfinite(self._vector).all():
            raise Stop("diverged", f"The model is not finite after round {number}.")
        self.has_learnt |= bool(self.answered)
        self.silent_rounds = 0 if self.answered else self.silent_rounds + 1
        if not self.answered and len(self.spent) == self.task.nodes:
            if not self.has_learnt:
                raise RunError("Earlier tries spent the clients' budgets, and left no model.")
            raise Stop("finished", f"Stopped after round {number - 1}: the budgets are spent.")
        if self.silent_rounds >= PATIENCE * self.task.nodes / self.config.cohort_size:
            raise RunError(f"No client gave a usable update in {self.silent_rounds} rounds.")

    def _scores(self) -> Scores:
        return scores(self._model().classify(self.task.test.features), self.task.test)

    def _model(self) -> Predictor:
        return Predictor(self.task.schema, self.networks.tensors(), self.config.recipe.tanh)

    @property
    def _vector(self) -> np.ndarray:
        return self.networks.vector.numpy()

    @property
    def _floor(self) -> float:
        """A count under the noise's deviation says little, and would give a huge weight."""
        return max(self.budget.counts.multiplier, 1)
