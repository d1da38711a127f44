"""The `Grid` that spreads a round's stacks over the workers."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from flwr.app import Array, ArrayRecord, Message

from fl_sim.runtime.client_app import StackingClientApp
from fl_sim.runtime.grid import LocalGrid, States, deliver

if TYPE_CHECKING:
    from fl_sim.runtime.ray_pool import RayPool

_SMALL_BYTES = 2**19  # cheaper to send with each call than through the object store
_CALL_BYTES, _MOST_PER_CALL = 2**23, 12  # a call costs as much as training a small client
AppFactory = Callable[[], StackingClientApp]
Answer = tuple[list[Message], States]
Model = dict[str, Array]
Places = list[dict[str, int]]  # for each message: which of the round's models each record holds


class RayGrid(LocalGrid):
    """`app` is sent to the workers, which call it to get their own, cached, `ClientApp`."""

    def __init__(self, app: AppFactory, nodes: int, pool: "RayPool") -> None:
        super().__init__(app(), nodes)
        self._factory, self._pool = app, pool

    def _deliver(self, stacks: list[list[Message]]) -> Iterator[Answer]:
        models, places = _lift_models(stacks)
        size = sum(len(array.data) for model in models for array in model.values())
        broadcast = self._pool.share(models) if size > _SMALL_BYTES else models
        parcels = list(zip(stacks, places, map(self._states_of, stacks), strict=True))
        heaviest = max(size * max(map(len, stacks), default=0), 1)
        per_call = min(max(_CALL_BYTES // heaviest, 1), _MOST_PER_CALL)
        calls = _dealt(len(stacks), 2 * self._pool.size, per_call)
        answers = self._pool.map(
            _work, [(self._factory, broadcast, [parcels[i] for i in call]) for call in calls]
        )
        answered = zip(calls, answers, strict=True)
        unread: dict[int, Answer] = {}
        for number in range(len(stacks)):
            if number not in unread:
                unread.update(zip(*next(answered), strict=True))
            yield unread.pop(number)


def _dealt(stacks: int, hands: int, per_call: int) -> list[range]:
    """The stacks of each call. They are dealt like cards, since the longest come first."""
    return [
        range(first, min(start + hands * per_call, stacks), hands)
        for start in range(0, stacks, hands * per_call)
        for first in range(start, min(start + hands, stacks))
    ]


def _lift_models(stacks: list[list[Message]]) -> tuple[list[Model], list[Places]]:
    """Take the arrays out of the messages, so that each distinct model travels once."""
    models: list[Model] = []
    numbers: dict[tuple[object, ...], int] = {}

    def lift(message: Message, name: str, record: ArrayRecord) -> int:
        key = (*record, *map(id, record.values()))
        if key not in numbers:
            numbers[key] = len(models)
            models.append(dict(record.items()))
        message.content[name] = ArrayRecord()
        return numbers[key]

    def lift_all(message: Message) -> dict[str, int]:
        records = list(message.content.items())
        return {name: lift(message, name, r) for name, r in records if isinstance(r, ArrayRecord)}

    return models, [list(map(lift_all, stack)) for stack in stacks]


def _work(
    app: AppFactory, models: list[Model], parcels: list[tuple[list[Message], Places, States]]
) -> list[Answer]:
    records: dict[int, ArrayRecord] = {}
    for stack, places, _ in parcels:
        for message, own in zip(stack, places, strict=True):
            for name, number in own.items():
                if number not in records:
                    records[number] = ArrayRecord(models[number])
                message.content[name] = records[number].copy()
    return [deliver(app(), stack, states) for stack, _, states in parcels]
