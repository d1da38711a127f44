"""3 x 3 convolutions on a CPU with a quarter of the products: Winograd's F(4 x 4, 3 x 3).

Each tile of 6 x 6 pixels and each kernel is taken to 36 points, where convolving is multiplying
(Lavin and Gray 2016). Every step is then a matrix product, on a band of tiles that fits a core's
cache. The relative error is a few parts in a million.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

_POINTS = (0, 1, -1, 0.5, -2)  # and infinity; these round better than the usual 2 and -2
_BAND_TILES = 128
Pair = tuple[int, int]
quiet = np.errstate(all="ignore")  # a client that diverges is reported elsewhere


def _values(terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_OF_INPUT, _OF_KERNEL, _OF_OUTPUT = (
    np.ascontiguousarray(matrix, np.float32)
    for matrix in (np.linalg.inv(_values(6)).T, np.kron(_values(3), _values(3)), _values(4))
)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.conv2d`, by Winograd's method where that is faster."""
    margin = np.ravel(int(padding == "same") if isinstance(padding, str) else padding)
    pair = int(margin[0]), int(margin[-1])
    if is_faster(input, weight, pair, groups) and np.all(np.hstack([stride, dilation]) == 1):
        out = Convolution.apply(input, weight, pair)
        return out if bias is None else out.add_(bias[:, None, None])
    return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)


def is_faster(x: Tensor, kernels: Tensor, padding: Pair, groups: int) -> bool:
    """With fewer channels or pixels, the transforms cost more than they save."""
    if kernels.shape[2:] != (3, 3) or x.ndim != 4 or not x.is_cpu:
        return False
    count, channels, height, width = x.shape
    depth, outputs = kernels.shape[1], len(kernels) // groups
    return (
        min(depth, outputs) >= 32
        and min(height, width) >= 8
        and 256 * height * width >= depth * outputs
        and (count > 0 and channels == groups * depth and 0 <= min(padding) <= max(padding) <= 2)
        and x.dtype == kernels.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and torch.get_num_threads() == 1  # NumPy's products get no more
    )


class Convolution(torch.autograd.Function):
    """At stride 1, with padding up to 2. The numbers of channels tell the number of groups."""

    @staticmethod
    @quiet
    def forward(context: Any, x: Tensor, kernels: Tensor, padding: Pair) -> Tensor:
        context.save_for_backward(x, kernels)
        context.padding = padding
        return Pass(x, kernels, padding).maps()

    @staticmethod
    @quiet
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        """The gradient of `x` is a convolution too, with the kernels turned round."""
        x, kernels = context.saved_tensors
        groups, (down, across) = x.shape[1] // kernels.shape[1], context.padding
        if torch.is_grad_enabled():  # a model that differentiates its own gradients
            options = {"padding": context.padding, "groups": groups}
            of_x = conv2d_input(x.shape, kernels, gradient, **options)
            return of_x, conv2d_weight(x, kernels.shape, gradient, **options), None
        back = Pass(gradient, _turned(kernels, groups), (2 - down, 2 - across), partner=x)
        return back.maps(), _turned(back.kernels_gradient(), groups), None


def _turned(kernels: Tensor, groups: int) -> Tensor:
    return kernels.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)


class Pass:
    """A convolution. With a `partner` in its shape, also the gradient of their dot product."""

    def __init__(
        self, x: Tensor, kernels: Tensor, padding: Pair, partner: Tensor | None = None
    ) -> None:
        self.size = x.shape[2] + 2 * padding[0] - 2, x.shape[3] + 2 * padding[1] - 2
        self._x, self._padding, self._partner = x, padding, partner
        taps = kernels.unflatten(0, (x.shape[1] // kernels.shape[1], -1)).permute(3, 4, 0, 2, 1)
        weights = _OF_KERNEL @ taps.reshape(9, -1).numpy(force=True)
        self._weights = weights.reshape(36, *taps.shape[2:])  # point, group, input, output
        self._of_weights = np.zeros(self._weights.shape if partner is not None else 0, np.float32)

    def maps(self) -> Tensor:
        _, groups, _, outputs = self._weights.shape
        shape = len(self._x), groups * outputs, *self.size
        out = torch.empty(shape, memory_format=torch.channels_last)
        pixels = _pixels_first(out)
        for examples, top, band in self.bands():
            pixels[top : top + 4, :, examples] = band[: self.size[0] - top, : self.size[1]]
        return out

    def bands(self) -> Iterator[tuple[slice, int, np.ndarray]]:
        """Four lines from `top` of some examples' maps, as (line, column, example, channel)."""
        _, groups, _, outputs = self._weights.shape
        across = -(-self.size[1] // 4)
        parts = -(-len(self._x) * across // _BAND_TILES)
        step = -(-len(self._x) // parts)
        for first in range(0, len(self._x), step):
            some, count = np.s_[first : first + step], min(step, len(self._x) - first)
            inputs = _tiles(self._x[some], _OF_INPUT, self._padding, across, groups)
            if self._partner is not None:
                partners = _tiles(self._partner[some], _OF_OUTPUT, (0, 0), across, groups)
            products = _empty(36, across * count, groups, outputs)
            half = _empty(6, across, 4, count * groups * outputs)
            band = _empty(4, 4 * across, count, groups * outputs)
            for top, tiles in zip(range(0, self.size[0], 4), inputs, strict=False):
                np.matmul(tiles, self._weights, out=products.swapaxes(1, 2))
                np.matmul(_OF_OUTPUT.T, products.reshape(6, 6, across, -1).swapaxes(1, 2), out=half)
                np.matmul(_OF_OUTPUT.T, half.reshape(6, -1), out=band.reshape(4, -1))
                if self._partner is not None:
                    self._of_weights += tiles.mT @ next(partners)
                yield some, top, band

    def kernels_gradient(self) -> Tensor:
        """Once all bands have been read."""
        taps = torch.from_numpy(_OF_KERNEL.T @ self._of_weights.reshape(36, -1))
        return taps.view(3, 3, *self._weights.shape[1:]).permute(2, 4, 3, 0, 1).flatten(0, 1)


def _tiles(
    maps: Tensor, matrix: np.ndarray, padding: Pair, across: int, groups: int
) -> Iterator[np.ndarray]:
    """For each row of tiles, their (point, group, tile, channel) values, in one reused array."""
    source, span = _pixels_first(maps), matrix.shape[1]
    height, width, count, channels = source.shape
    canvas = _empty(span, 4 * across + span - 4, count, channels)
    canvas[:, : padding[1]] = canvas[:, padding[1] + width :] = 0
    half = _empty(6, canvas.shape[1], count * channels)
    whole = _empty(6, 6, across, count * channels)
    tiles = sliding_window_view(half, span, axis=1)[:, ::4].mT
    for top in range(-padding[0], height, 4):
        first, stop = max(-top, 0), min(height - top, span)
        canvas[first:stop, padding[1] : padding[1] + width] = source[top + first : top + stop]
        lines = canvas[first:stop].reshape(stop - first, -1)
        np.matmul(matrix[:, first:stop], lines, out=half.reshape(6, -1))
        np.matmul(matrix, tiles, out=whole.swapaxes(1, 2))
        yield whole.reshape(36, across * count, groups, -1).swapaxes(1, 2)


def _pixels_first(maps: Tensor) -> np.ndarray:
    return maps.detach().numpy().transpose(2, 3, 0, 1)


def _empty(*shape: int) -> np.ndarray:
    return torch.empty(shape).numpy()  # NumPy's own do not start on a cache line
