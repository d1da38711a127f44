"""From untrusted replies to finite updates."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from flwr.app import ArrayRecord, Message
from torch import Tensor

from fl_sim.federation.arrays import Layout, Malformed


class Inbox:
    """Takes each asked client's first reply, if it is a finite model. Its weight is never read."""

    def __init__(self, asked: Sequence[int], layout: Layout, model: np.ndarray) -> None:
        self._places = {client: place for place, client in enumerate(asked)}
        self._layout, self._model = layout, model
        self.clients: list[int] = []  # who sent each update that has been read
        self.rejected = 0

    def matrix(self, replies: Iterable[Message]) -> Tensor:
        """A row for each update, in the order in which the clients were asked."""
        rows = np.empty((len(self._places), self._layout.size), np.float32)
        for reply in self._firsts(list(replies)):
            self._take(reply, rows[len(self.clients)])
        return torch.from_numpy(rows[: len(self.clients)])

    def rows(self, replies: Iterable[Message]) -> Iterator[Tensor]:
        """Each update as it arrives."""
        for reply in self._firsts(replies):
            if self._take(reply, row := np.empty(self._layout.size, np.float32)):
                yield torch.from_numpy(row)

    def _firsts(self, replies: Iterable[Message]) -> Iterator[Message]:
        if isinstance(replies, Sequence):  # all are here, and their order must not change a sum
            replies = sorted(replies, key=lambda r: self._places.get(r.metadata.src_node_id, -1))
        awaited = set(self._places)
        for reply in replies:
            if reply.has_error():
                continue
            if (client := reply.metadata.src_node_id) in awaited:
                awaited.remove(client)
                yield reply
            else:
                self.rejected += 1

    def _take(self, reply: Message, out: np.ndarray) -> bool:
        if is_sound := self._read(reply, out):
            self.clients.append(reply.metadata.src_node_id)
        else:
            self.rejected += 1
        return is_sound

    def _read(self, reply: Message, out: np.ndarray) -> bool:
        records = [record for record in reply.content.values() if isinstance(record, ArrayRecord)]
        if len(records) != 1:
            return False
        try:
            self._layout.read(records[0], out, less=self._model)
        except Malformed:
            return False
        with np.errstate(over="ignore", invalid="ignore"):
            return math.isfinite(out @ out) or bool(np.isfinite(out).all())  # the first is faster
