"""A pooled convolution by Winograd's method, whose bands are pooled while still in the cache."""

from typing import Any

import numpy as np
from torch import Tensor

from fl_sim.training.vectors import compiled
from fl_sim.training.winograd import Pair, Pass, quiet


@quiet
def wide_forward(x: Tensor, kernels: Tensor, padding: Pair) -> tuple[np.ndarray, np.ndarray]:
    """The greatest of each 2 x 2 outputs, and the pixels that won, with channels last."""
    convolution = Pass(x, kernels, padding)
    height, width = convolution.size
    pooled = np.empty((len(x), height // 2, width // 2, len(kernels)), np.float32)
    winners = np.empty(pooled.shape, np.int64)
    for examples, top, band in convolution.bands():
        _pool(band, top, width, pooled[examples], winners[examples])
    return pooled, winners


@compiled
def _pool(band: Any, top: int, width: int, pooled: Any, winners: Any) -> None:
    examples, lines, columns, channels = pooled.shape
    for line, column, example in np.ndindex(min(2, lines - top // 2), columns, examples):
        y, x, cell = 2 * line, 2 * column, (example, top // 2 + line, column)
        corner = (top + y) * width + x
        for c in range(channels):
            best, winner = band[y, x, example, c], corner
            for down, across in ((0, 1), (1, 0), (1, 1)):
                value = band[y + down, x + across, example, c]
                wins = (value > best) | (value != value)  # as in PyTorch, NaN wins
                best, winner = (value, corner + down * width + across) if wins else (best, winner)
            pooled[(*cell, c)], winners[(*cell, c)] = best, winner
