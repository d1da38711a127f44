"""A pooled convolution with too few channels to fill a vector, which pixels fill instead.

An image is dealt out to a plane for each place in a pooling window. For one such place, the
outputs of all windows are then a weighted sum of shifted planes.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy import uintp

from fl_sim.training.vectors import add_patches, aligned_zeros, compiled, whole_runs
from fl_sim.training.winograd import Pair


def narrow_forward(
    x: np.ndarray, kernels: np.ndarray, padding: Pair, window: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pooled outputs, and the pixels that won. Arrays are contiguous, with channels last."""
    count, height, width, channels = x.shape
    depth, groups = kernels.shape[3], channels // kernels.shape[3]
    spots, taps, pixels, cells, room = _geometry((height, width), kernels.shape, padding, window)
    outputs = len(kernels) // groups
    run, size = whole_runs(outputs, int(cells.max()) + 1)
    pooled = np.empty((count, *cells.shape, len(kernels)), np.float32)
    winners = np.empty(pooled.shape, np.int64)
    _forward(outputs, run, size, window**2)(
        x.reshape(count, -1, groups, depth),
        *(array.reshape(count, cells.size, groups, -1) for array in (pooled, winners)),
        *(kernels, spots, taps, pixels, cells.ravel()),
        *(aligned_zeros(room + size), aligned_zeros(outputs * window**2 * size)),
        np.empty(size, np.uint32),
    )
    return pooled, winners


@cache
def _geometry(image: Pair, kernels: tuple[int, ...], padding: Pair, window: int) -> tuple[Any, ...]:
    count, tall, wide, depth = kernels
    lines, columns = image[0] + 2 * padding[0], image[1] + 2 * padding[1]
    planes = (window, window, depth, -(-lines // window), -(-columns // window))

    def spot(y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Where the channels of these pixels of the padded image lie in the planes."""
        y, x, channel = np.broadcast_arrays(y[..., None], x[..., None], np.arange(depth))
        return np.ravel_multi_index(
            (y % window, x % window, channel, y // window, x // window), planes
        )

    y, x = np.indices(image)
    spots = spot(y + padding[0], x + padding[1]).reshape(-1, depth)
    down, across, y, x = np.indices((window, window, tall, wide))
    taps = np.tile(spot(down + y, across + x).reshape(window**2, -1), count)  # one for each weight
    y, x, down, across = np.indices(
        ((lines - tall + 1) // window, (columns - wide + 1) // window, window, window)
    )
    pixels = (y * window + down) * (columns - wide + 1) + x * window + across
    cells = (y * planes[4] + x)[..., 0, 0].astype(uintp)
    return spots.astype(uintp), taps, pixels.reshape(-1, window**2), cells, int(np.prod(planes))


@cache
def _forward(outputs: int, run: int, size: int, places: int) -> Callable[..., None]:
    @compiled
    def forward(
        x: Any, pooled: Any, winners: Any, kernels: Any, spots: Any, taps: Any, pixels: Any,
        cells: Any, planes: Any, sums: Any, best: Any,
    ) -> None:  # fmt: skip
        examples, _, groups, _ = pooled.shape
        weights = kernels.size // len(kernels)
        for example, group in np.ndindex(examples, groups):
            for c in range(x.shape[3]):
                for pixel in range(len(spots)):
                    planes[spots[pixel, c]] = x[example, pixel, group, c]
            for i in range(outputs * places * size):
                sums[i] = 0
            first = group * outputs * weights
            for place in range(places):
                for i in range(0, size, run):
                    terms = (planes, i, 0, taps[place], kernels, weights, first, first + weights)
                    add_patches(outputs, run, (sums, place * size + i, places * size, *terms))
            for output in range(outputs):
                own = sums[output * places * size :]
                for i in range(size):
                    top, winner = own[i], 0
                    for place in range(1, places):
                        value = own[place * size + i]
                        wins = (value > top) | (value != value)  # as in PyTorch, NaN wins
                        top, winner = (value, place) if wins else (top, winner)
                    own[i], best[i] = top, winner
                for cell in range(len(cells)):
                    pooled[example, cell, group, output] = own[cells[cell]]
                    winners[example, cell, group, output] = pixels[cell, best[cells[cell]]]

    return forward
