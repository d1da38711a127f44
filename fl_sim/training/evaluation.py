"""Scoring a model on test images."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from fl_sim.training.network import Network
from fl_sim.training.stacks import Grouped

_LEAST_BATCH, _MOST_BATCH, _BATCH_VALUES = 100, 500, 2**24


def scores(network: Network, images: Tensor, threads: int, lanes: int) -> Tensor:
    """Batches run side by side in `lanes`, whose number therefore changes no bit of the result."""
    forward = _fastest_forward(network)
    network.module.eval()

    def score(batches: list[Tensor]) -> list[Tensor]:
        torch.set_num_threads(threads)
        with torch.no_grad(), network.autocast():
            return [forward(batch).float().cpu() for batch in batches]

    # With quick batches, lanes would mostly wait for each other's turn in Python.
    fitting = _BATCH_VALUES // network.activations if network.can_group else 0
    batches = list(images.split(min(max(fitting, _LEAST_BATCH), _MOST_BATCH)))
    if min(lanes, len(batches)) == 1 or network.device.type != "cpu":
        return torch.cat(score(batches))
    size = -(-len(batches) // lanes)
    with ThreadPoolExecutor(lanes) as pool:
        parts = pool.map(score, [batches[i : i + size] for i in range(0, len(batches), size)])
        return torch.cat([batch for part in parts for batch in part])


def _fastest_forward(network: Network) -> Callable[[Tensor], Tensor]:
    """A stack has the faster convolutions, even a stack of one."""
    if not (network.can_group and any(type(layer) is nn.Conv2d for layer in network.chains[False])):
        return network
    stack = Grouped(network, network.vector(), 1, training=False)
    return lambda batch: stack.forward(batch[None])[0]
