"""Several clients' copies of a model, run as one.

A plain chain of layers becomes grouped convolutions and batched products. Any other module runs
as a stack of one.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import torch
from torch import Tensor, nn

from fl_sim.training.dense import LARGE, Outer, dense
from fl_sim.training.network import Network
from fl_sim.training.pooled import Pooled, can_pool
from fl_sim.training.winograd import conv2d

Gradients = Sequence[Tensor | Outer | None]
_CACHE_FLOATS = 3_000_000  # larger stacks fall out of a core's cache, and slow down
_MOST_ON_CPU, _MOST_ON_GPU = 14, 64


class Stack(ABC):
    """`weights` and `start` have the client as their first axis; `start` has just one."""

    weights: list[Tensor]
    start: list[Tensor]

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """Scores for the (client, example, ...) images of the first clients."""

    @abstractmethod
    def gradients(self, loss: Tensor) -> Gradients:
        """For each trained weight, those clients' gradients in the last `forward`."""

    def updates(self) -> Tensor:
        """A row for each client: its model minus the one that it started from."""
        sizes = [start.numel() for start in self.start]
        rows = self.start[0].new_empty(len(self.weights[0]), sum(sizes))
        for part, weight, start in zip(rows.split(sizes, 1), self.weights, self.start, strict=True):
            torch.sub(weight, start, out=part.view(weight.shape))
        return rows


class Single(Stack):
    def __init__(self, network: Network, model: Tensor) -> None:
        network.load(model)
        network.module.train()
        self.network = network
        self.start = [
            torch.empty_like(tensor).copy_(part)[None]
            for tensor, part in zip(network.tensors(), network.split(model), strict=True)
        ]
        self.weights = [tensor[None] for tensor in network.tensors()]

    def forward(self, images: Tensor) -> Tensor:
        scores = self.network(images[0])[None]
        if len(self.weights) > len(self.network.trained):  # a module may replace its statistics
            self.weights = [tensor[None] for tensor in self.network.tensors()]
        return scores

    def gradients(self, loss: Tensor) -> Gradients:
        return torch.autograd.grad(loss, list(self.network.trained.values()), allow_unused=True)


class Grouped(Stack):
    def __init__(
        self, network: Network, model: Tensor, clients: int, training: bool = True
    ) -> None:
        self.start = [
            part[None] if part.numel() >= LARGE else _replicate(part, 1)
            for part in network.split(model)
        ]
        self.weights = [_replicate(start[0], clients) for start in self.start]
        self._layers = _cheapest_order(network.chains[training])

    def forward(self, images: Tensor) -> Tensor:
        clients, x = len(images), images
        weights = (weight[:clients] for weight in self.weights)
        self._sources: list[tuple[Tensor, Tensor | None]] = []
        for layer in self._layers:
            if isinstance(layer, nn.Flatten):
                x = x.flatten(2) if x.ndim == 5 else _as_rows(x, clients)
                continue
            if x.ndim == 5:  # to (example, client x channel, height, width), channels last
                x = x.permute(1, 3, 4, 0, 2).clone(memory_format=torch.contiguous_format)
                x = x.flatten(3).permute(0, 3, 1, 2)
            if isinstance(layer, _Bias):
                bias = self._tracked(next(weights)).to(x.dtype)
                # Nothing keeps a convolution's output, and a new array would have to be fetched.
                x = x + bias[:, None] if x.ndim == 3 else x.add_(bias.reshape(-1, 1, 1))
            elif isinstance(layer, nn.Linear):
                inputs, x = x, dense(x, next(weights))
                self._sources.append((x.requires_grad_(), inputs.detach()))
                x = x.clone()  # an in-place activation would move the point of that gradient
            elif isinstance(layer, Pooled):
                x = layer(x, self._tracked(next(weights)).flatten(0, 1))
            elif isinstance(layer, nn.Conv2d):
                kernels = self._tracked(next(weights)).flatten(0, 1)
                groups = clients * layer.groups
                x = conv2d(x, kernels, None, layer.stride, layer.padding, layer.dilation, groups)
            else:
                x = layer(x)
        return x

    def gradients(self, loss: Tensor) -> Gradients:
        found = torch.autograd.grad(loss, [source for source, _ in self._sources])
        return [
            gradient if inputs is None else Outer(inputs, gradient)
            for gradient, (_, inputs) in zip(found, self._sources, strict=True)
        ]

    def _tracked(self, weight: Tensor) -> Tensor:
        leaf = weight.detach().requires_grad_()
        self._sources.append((leaf, None))
        return leaf


def _as_rows(maps: Tensor, clients: int) -> Tensor:
    if maps.requires_grad:  # or the layers before would each convert their gradient's layout
        maps.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
    return maps.unflatten(1, (clients, -1)).transpose(0, 1).flatten(2)


class _Bias(nn.Module):
    """Marks where the last layer's bias is added."""


@lru_cache(maxsize=4)
def _cheapest_order(layers: tuple[nn.Module, ...]) -> list[nn.Module]:
    """A bias and a ReLU commute with max-pooling, after which they have a quarter of the work."""
    ordered: list[nn.Module] = []
    for layer in layers:
        place = len(ordered)
        while (
            type(layer) is nn.MaxPool2d and place and type(ordered[place - 1]) in (_Bias, nn.ReLU)
        ):
            place -= 1
        if place and can_pool(ordered[place - 1], layer):
            ordered[place - 1] = Pooled(ordered[place - 1], layer)  # type: ignore[arg-type]
        else:
            ordered.insert(place, layer)
        if getattr(layer, "bias", None) is not None:
            ordered.append(_Bias())
    for place, (before, layer) in enumerate(pairwise(ordered), 1):
        if (type(before), type(layer)) == (_Bias, nn.ReLU):
            ordered[place] = nn.ReLU(inplace=True)
    return ordered


def _replicate(parameter: Tensor, clients: int) -> Tensor:
    """Copies that lie in memory as their gradients will, inputs last for a kernel."""
    order = {2: (0, 2, 1), 4: (0, 1, 3, 4, 2)}.get(parameter.ndim, (0, 1))
    if parameter.ndim == 2 and parameter.numel() >= LARGE:  # turning it costs more than it saves
        order = (0, 1, 2)
    shape = (clients, *parameter.shape)
    return torch.empty_permuted(shape, order, device=parameter.device).copy_(parameter)


def best_size(network: Network, batch_size: int) -> int:
    """How many clients to stack. It depends on no hardware but the kind of device."""
    if not network.can_group:
        return 1
    if network.device.type == "cuda":
        return _MOST_ON_GPU
    floats = sum(network.sizes) + batch_size * network.activations
    return min(max(_CACHE_FLOATS // floats, 1), _MOST_ON_CPU)
