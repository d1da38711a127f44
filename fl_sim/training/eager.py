"""What speeds up any module, one call at a time, while its own `forward` runs."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fl_sim.training.winograd import conv2d


class Eager(TorchFunctionMode):
    """Takes the faster convolution, and lets `view` copy maps that lie channels last."""

    def __init__(self) -> None:
        super().__init__()
        self._copied: list[tuple[Tensor, int]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.view:
            func = self._view
        return (conv2d if func is torch.conv2d else func)(*args, **(kwargs or {}))

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        if any(tensor._version != version for tensor, version in self._copied):
            raise RuntimeError("The model writes through a view: call contiguous() before it.")

    def _view(self, maps: Tensor, *shape: Any, **named: Any) -> Tensor:
        try:
            return maps.view(*shape, **named)
        except RuntimeError:
            copy = maps.contiguous().view(*shape, **named)
            self._copied += [(maps, maps._version), (copy, copy._version)]
            return copy
