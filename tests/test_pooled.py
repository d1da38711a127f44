"""The compiled passes of a pooled convolution against PyTorch's own."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from fl_sim.training.pooled import Pooled, can_pool

# Each is compiled: lines of half a vector, of several, and of more than the registers hold.
KERNELS = [(1, (5, 5)), (6, (5, 5)), (40, (3, 4))]


@pytest.mark.parametrize(("depth", "kernel"), KERNELS)
@settings(max_examples=8)
@given(
    groups=st.integers(1, 3),
    outputs=st.integers(2, 7),
    size=st.tuples(st.integers(7, 20), st.integers(7, 20)),
    padding=st.tuples(st.integers(0, 3), st.integers(0, 3)),
    window=st.sampled_from([2, 3, (2, 3)]),
    ceil_mode=st.booleans(),
    live=st.sampled_from([0, 0.3, 1]),
)
def test_gradients_are_pytorchs(
    depth, kernel, groups, outputs, size, padding, window, ceil_mode, live
):
    torch.manual_seed(0)
    convolution = nn.Conv2d(
        groups * depth, groups * outputs, kernel, padding=padding, groups=groups, bias=False
    )
    pool = nn.MaxPool2d(window, ceil_mode=ceil_mode, padding=int(window == 3))
    assert can_pool(convolution, pool)
    x = torch.randn(3, groups * depth, *size, requires_grad=True)
    expected, found = pool(convolution(x)), Pooled(convolution, pool)(x, convolution.weight)
    torch.testing.assert_close(found, expected)
    gradient = torch.randn_like(found) * (torch.rand_like(found) < live)
    for ours, theirs in zip(
        *(torch.autograd.grad(y, [x, convolution.weight], gradient) for y in (found, expected)),
        strict=True,
    ):
        np.testing.assert_allclose(ours, theirs, atol=2e-4, rtol=1e-4)


def test_a_narrow_convolution_pools_odd_edges_and_nan_as_pytorch_does():
    torch.manual_seed(0)
    convolution, pool = (
        nn.Conv2d(6, 8, (3, 2), padding=(0, 1), groups=2, bias=False),
        nn.MaxPool2d(2),
    )
    x, layer = torch.randn(2, 6, 23, 40), Pooled(convolution, pool)
    x[0, 1, 5, 0] = torch.nan
    assert layer.is_narrow
    torch.testing.assert_close(layer(x, convolution.weight), pool(convolution(x)), equal_nan=True)


def test_overlapping_windows_and_strided_kernels_take_the_dense_pass():
    assert not can_pool(nn.Conv2d(3, 4, 3), nn.MaxPool2d(3, 2))
    assert not can_pool(nn.Conv2d(3, 4, 3, stride=2), nn.MaxPool2d(2))


@pytest.mark.usefixtures("one_thread")
@settings(max_examples=10)
@given(
    count=st.sampled_from([1, 50]),
    groups=st.integers(1, 2),
    size=st.tuples(st.integers(8, 13), st.integers(8, 13)),
    padding=st.sampled_from([(0, 0), (1, 1), (2, 0), (1, 2), (4, 7)]),
)
def test_a_wide_convolution_pools_and_passes_gradients_as_pytorch_does(
    count, groups, size, padding
):
    torch.manual_seed(0)
    convolution = nn.Conv2d(32 * groups, 33 * groups, 3, padding=padding, groups=groups, bias=False)
    pool, x = nn.MaxPool2d(2), torch.randn(count, 32 * groups, *size, requires_grad=True)
    expected, found = pool(convolution(x)), Pooled(convolution, pool)(x, convolution.weight)
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=0)
    gradient = torch.randn_like(found)
    ours, theirs = (torch.autograd.grad(y, x, gradient)[0] for y in (found, expected))
    assert torch.isclose(ours, theirs, atol=1e-4).float().mean() > 0.995  # near ties differ
