"""Winograd's convolution against PyTorch's own in float64."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fl_sim.training.winograd import Convolution, conv2d

pytestmark = pytest.mark.usefixtures("one_thread")


def assert_same_with_gradients(found, expected, inputs):
    gradient = torch.randn_like(found)
    ours, theirs = ([y, *torch.autograd.grad(y, inputs, gradient.to(y))] for y in (found, expected))
    for one, other in zip(ours, theirs, strict=True):
        assert one.shape == other.shape
        assert (one - other).norm() <= 1e-5 * other.norm()


@settings(max_examples=40)
@given(
    count=st.sampled_from([1, 3, 70]),
    groups=st.integers(1, 3),
    channels=st.tuples(st.integers(2, 5), st.integers(2, 5)),
    size=st.tuples(st.integers(3, 14), st.integers(3, 14)),
    padding=st.tuples(st.integers(0, 2), st.integers(0, 2)),
)
def test_any_size_and_padding(count, groups, channels, size, padding):
    torch.manual_seed(0)
    x = torch.randn(count, groups * channels[0], *size, requires_grad=True)
    kernels = torch.randn(groups * channels[1], channels[0], 3, 3, requires_grad=True)
    expected = torch.conv2d(x.double(), kernels.double(), padding=padding, groups=groups)
    assert_same_with_gradients(Convolution.apply(x, kernels, padding), expected, [x, kernels])


@pytest.mark.parametrize(
    ("options", "is_ours"),
    [
        ({}, True),
        ({"padding": "same"}, True),
        ({"padding": [2], "stride": (1, 1)}, True),
        ({"padding": 3}, False),
        ({"stride": (1, 2)}, False),
        ({"dilation": 2, "padding": "same"}, False),
    ],
)
def test_it_takes_pytorchs_arguments(options, is_ours):
    torch.manual_seed(0)
    shapes = (2, 32, 9, 8), (40, 32, 3, 3), (40,)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    found = conv2d(*inputs, **options)
    assert torch.equal(found, torch.conv2d(*inputs, **options)) != is_ours
    expected = torch.conv2d(*(part.double() for part in inputs), **options)
    assert_same_with_gradients(found, expected, inputs)


def test_its_gradients_can_be_differentiated():
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((2, 32, 8, 8), (32, 32, 3, 3))]

    def slopes(convolve):
        loss = convolve(*inputs, padding=1).square().sum()
        gradients = torch.autograd.grad(loss, inputs, create_graph=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    assert_same_with_gradients(slopes(conv2d), slopes(torch.conv2d), inputs)
