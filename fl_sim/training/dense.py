"""A stack's dense layers, whose weights are most of a model: no step makes a copy of them."""

from dataclasses import dataclass
from typing import Any

import torch
from scipy.linalg.blas import sgemm
from torch import Tensor

LARGE = 2**18


@dataclass(frozen=True)
class Outer:
    """A dense layer's gradient, left as its two factors."""

    inputs: Tensor
    outputs: Tensor

    def add_to(self, weight: Tensor, alpha: float) -> None:
        inputs, outputs = self.inputs.float(), self.outputs.float()
        if _is_large(weight) and weight.is_contiguous():  # MKL is a third slower on AMD
            factors = inputs[0].numpy().T, outputs[0].numpy().T
            sgemm(alpha, *factors, beta=1, c=weight[0].numpy().T, trans_b=1, overwrite_c=1)
        else:
            weight.mT.baddbmm_(inputs.mT, outputs, alpha=alpha)


def dense(x: Tensor, weight: Tensor) -> Tensor:
    """(client, example, inputs) times (client, outputs, inputs). Only `x` gets a gradient."""
    with torch.autocast("cpu", enabled=False):  # rounding the weights costs more than it saves
        x = x.float() if x.is_cpu else x
        if _is_large(weight) and torch.backends.mkldnn.is_available():
            return _OneDnnProduct.apply(x.squeeze(0), weight[0])[None]
        return torch.bmm(x, weight.mT)


def _is_large(weight: Tensor) -> bool:
    return weight.is_cpu and len(weight) == 1 and weight.numel() >= LARGE


class _OneDnnProduct(torch.autograd.Function):
    """PyTorch's `mm` calls MKL, which on AMD processors has half the speed of oneDNN."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.weight = weight
        return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _OneDnnProduct.apply(gradient, context.weight.T), None
