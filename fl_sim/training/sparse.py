"""The gradients of a pooled convolution, from just the pixels that won and are not zero."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy import uintp  # Numba tests a signed index for wrapping round, at every use

from fl_sim.training.vectors import add_patches, aligned_zeros, compiled, copy_floats, whole_runs

_CACHE_FLOATS = 6144


def sparse_backward(
    x: np.ndarray,
    kernels: np.ndarray,
    gradient: np.ndarray,
    winners: np.ndarray,
    *,
    padding: tuple[int, int],
    needs_x: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of `x`, if it is needed, and of `kernels`.

    Every array is contiguous, with channels last. No pixel may win in two windows.
    """
    _, tall, wide, depth = kernels.shape
    count, height, width, channels = x.shape
    groups = channels // depth
    outputs = len(kernels) // groups
    # One image at a time is copied to a flat, padded canvas. `corners` finds each patch on it.
    lines, columns = height + 2 * padding[0], width + 2 * padding[1]
    pixels = depth * np.arange(lines * columns).reshape(lines, columns)
    corners = pixels[: lines - tall + 1, : columns - wide + 1].ravel()
    # A kernel's lines are padded with zeros to whole vectors, so a canvas has room after it.
    run, line = whole_runs(tall, wide * depth)
    padded, of_padded = aligned_zeros(2, len(kernels), tall, line)
    padded[..., : wide * depth] = kernels.reshape(-1, tall, wide * depth)
    canvas, of_canvas = (aligned_zeros(pixels.size * depth + line) for _ in range(2))
    of_x = torch.empty(x.shape).numpy()
    room = max(len(corners) * (outputs + 1), gradient[0].size)
    _backward(tall, run, line, depth, needs_x)(
        x,
        of_x,
        *(array.reshape(count, -1, groups, outputs) for array in (gradient, winners)),
        *(padded, of_padded, canvas, of_canvas, corners, pixels[padding], columns * depth),
        *(np.empty(room, np.int32), np.empty(room, np.float32), np.zeros(len(corners), uintp)),
    )
    return of_x, of_padded[..., : wide * depth].reshape(kernels.shape)


@cache
def _backward(tall: int, run: int, line: int, depth: int, needs_x: bool) -> Callable[..., None]:
    """Compiled for each shape of kernel. Lists grow without a branch: zeros are overwritten."""
    block = max(_CACHE_FLOATS // (4 * depth), 16)

    @compiled
    def backward(
        x: Any, of_x: Any, gradient: Any, winners: Any, kernels: Any, of_kernels: Any,
        canvas: Any, of_canvas: Any, corners: Any, origin: int, pitch: int,
        places: Any, factors: Any, counts: Any,
    ) -> None:  # fmt: skip
        examples, cells, groups, outputs = gradient.shape
        height, width = x.shape[1:3]
        for example, group in np.ndindex(examples, groups):
            image = (example * height * width * groups + group) * depth
            for y in range(height):
                for column in range(width):
                    at = image + (y * width + column) * groups * depth
                    copy_floats(canvas, origin + y * pitch + column * depth, x, at, depth)

            for first in range(0, cells, block):
                for output in range(outputs):
                    live = uintp(0)
                    for cell in range(uintp(first), uintp(min(first + block, cells))):
                        places[live] = corners[uintp(winners[example, cell, group, output])]
                        factors[live] = value = gradient[example, cell, group, output]
                        live += uintp(value != 0)
                    to = (group * outputs + output) * tall * line
                    for i in range(0, line, run):
                        patches = (canvas, i, pitch, places, factors, 0, 0, live)
                        add_patches(tall, run, (of_kernels, to + i, line, *patches))
            if not needs_x:
                continue

            for cell in range(cells):
                for output in range(outputs):
                    pixel = uintp(winners[example, cell, group, output])
                    count = counts[pixel]
                    end = pixel * uintp(outputs + 1) + count
                    places[end] = (group * outputs + output) * tall * line
                    factors[end] = value = gradient[example, cell, group, output]
                    counts[pixel] = count + uintp(value != 0)
            for patch, to in enumerate(corners):
                first = patch * (outputs + 1)
                stop, counts[patch] = first + np.intp(counts[patch]), 0
                for i in range(0, line * (stop > first), run):
                    weights = (kernels, i, line, places, factors, 0, first, stop)
                    add_patches(tall, run, (of_canvas, to + i, pitch, *weights))
            for y in range(height):
                for column in range(width):
                    at = image + (y * width + column) * groups * depth
                    copy_floats(of_x, at, of_canvas, origin + y * pitch + column * depth, depth)
            for i in range(len(of_canvas)):
                of_canvas[i] = 0

    return backward
