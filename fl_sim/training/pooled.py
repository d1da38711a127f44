"""A convolution and the max-pooling after it, with a backward pass that skips the zeros.

Pooling passes a gradient to one pixel in four, and a ReLU stops about half of those, so seven
eighths of a dense backward pass multiply by zero. Numba is imported only once a model needs it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fl_sim.training import winograd

_VECTOR_WIDTH = 16
_MOST_WEIGHTS = 2**17  # of a layer; more would not stay in a core's cache


def can_pool(convolution: nn.Module, pool: nn.Module) -> bool:
    """For a plain convolution on a CPU, and windows that do not overlap."""
    return (
        isinstance(convolution, nn.Conv2d)
        and isinstance(pool, nn.MaxPool2d)
        and convolution.weight.is_cpu
        and convolution.weight.numel() <= _MOST_WEIGHTS
        and (convolution.stride, convolution.dilation) == ((1, 1), (1, 1))
        and not isinstance(convolution.padding, str)
        and np.all(np.equal(pool.stride, pool.kernel_size) & np.equal(pool.dilation, 1)).item()
    )


class Pooled(nn.Module):
    def __init__(self, convolution: nn.Conv2d, pool: nn.MaxPool2d) -> None:
        super().__init__()
        self.padding: Any = convolution.padding
        side = int(np.max(pool.kernel_size))
        is_plain = np.min(pool.kernel_size) == side and not (np.any(pool.padding) or pool.ceil_mode)
        self.window = side if is_plain else 0
        self.is_narrow = is_plain and convolution.out_channels // convolution.groups < _VECTOR_WIDTH
        self.pool: Any = nn.MaxPool2d(pool.kernel_size, None, pool.padding, 1, True, pool.ceil_mode)

    def forward(self, x: Tensor, kernels: Tensor) -> Tensor:
        """Their numbers of channels tell the number of groups."""
        return _Pooled.apply(x, kernels, self)


class _Pooled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, kernels: Tensor, layer: Pooled) -> Tensor:
        groups = x.shape[1] // kernels.shape[1]
        if layer.is_narrow:
            from fl_sim.training.narrow import narrow_forward

            arrays = _channels_last(x.float()), _channels_last(kernels)
            found = narrow_forward(*arrays, layer.padding, layer.window)
            pooled, winners = map(_channels_first, found)
        elif layer.window == 2 and winograd.is_faster(x, kernels, layer.padding, groups):
            from fl_sim.training.wide import wide_forward

            pooled, winners = map(_channels_first, wide_forward(x, kernels, layer.padding))
        else:
            maps = torch.conv2d(x, kernels, padding=layer.padding, groups=groups)
            pooled, winners = layer.pool(maps)
        context.save_for_backward(x, kernels, winners)
        context.padding = layer.padding
        return pooled

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        from fl_sim.training.sparse import sparse_backward

        x, kernels, winners = context.saved_tensors
        needs_x = context.needs_input_grad[0]
        found = sparse_backward(
            *map(_channels_last, (x.float(), kernels, gradient.float(), winners)),
            padding=context.padding,
            needs_x=needs_x,
        )
        of_x, of_kernels = map(_channels_first, found)
        return of_x if needs_x else None, of_kernels, None


def _channels_first(maps: np.ndarray) -> Tensor:
    return torch.from_numpy(maps.transpose(0, 3, 1, 2))


def _channels_last(maps: Tensor) -> np.ndarray:
    return maps.detach().permute(0, 2, 3, 1).contiguous().numpy()
