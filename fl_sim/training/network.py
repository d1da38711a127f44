"""A model, seen as the one vector that clients and server exchange."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from fl_sim.errors import InputError
from fl_sim.training.eager import Eager
from fl_sim.training.layers import chain_of


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("device=cuda, but PyTorch finds no CUDA device.")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.init()
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.allow_tf32 = False  # precision=float32 means float32
    return torch.device("cuda")


class Network:
    """The vector holds the trained parameters, then the statistics that training moves.

    Frozen parameters and constants stay out of it, so that no noise is added to them.
    """

    def __init__(
        self,
        module: nn.Module,
        shape: Sequence[int],
        classes: int,
        device: torch.device,
        precision: str = "float32",
    ) -> None:
        self.module, self.device, self.precision = module.to(device), device, precision
        self.shape, self.classes = tuple(shape), classes
        self._is_compiled = any(map(_is_compiled, module.modules()))
        sample = torch.rand(2, *shape, device=device)
        self._check(sample, classes)
        self._buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
        self.memory_format = torch.contiguous_format
        self.chains = {mode: chain_of(module.train(mode), sample) for mode in (True, False)}
        self.can_group = all(self.chains.values())
        if any(map(_fails_channels_last, (*module.modules(), *self.chains[True]))):
            self.can_group = False
        else:
            self._try_channels_last(sample)
        self.trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self.names = [*self.trained, *self._moved_statistics(sample)]
        if not self.trained:
            raise InputError("model has no parameters to train.")
        self.shapes = [tuple(tensor.shape) for tensor in self.tensors()]
        self.sizes = [tensor.numel() for tensor in self.tensors()]
        self.uses_batch_norm = any(isinstance(layer, _BatchNorm) for layer in module.modules())

    def tensors(self) -> list[Tensor]:
        named = {**self.trained, **dict(self.module.named_buffers())}
        return [named[name].detach() for name in self.names]

    def split(self, vector: Tensor) -> list[Tensor]:
        parts = vector.to(self.device).split(self.sizes)
        return [part.view(shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def vector(self) -> Tensor:
        return torch.cat([tensor.flatten() for tensor in self.tensors()]).cpu()

    def load(self, vector: Tensor) -> None:
        self._reset_buffers()
        for tensor, part in zip(self.tensors(), self.split(vector), strict=True):
            tensor.copy_(part)
        for layer in self.module.modules():
            if isinstance(layer, _NormBase) and layer.running_var is not None:
                layer.running_var.clamp_(min=0)  # noise or a scaled update can take it below

    def autocast(self) -> AbstractContextManager[object]:
        enabled = self.precision == "bfloat16"
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)

    def __call__(self, images: Tensor) -> Tensor:
        # A one-channel batch is in both formats at once; only a copy settles its strides.
        laid_out = torch.empty_like(images, device=self.device, memory_format=self.memory_format)
        with self.eager():
            return self.module(laid_out.copy_(images))

    def eager(self) -> AbstractContextManager[object]:
        """The module must run inside this."""
        helps = self.memory_format == torch.channels_last and not self._is_compiled
        return Eager() if helps else nullcontext()

    @cached_property
    @torch.no_grad()
    def activations(self) -> int:
        """How many values an image has on its way through the chain."""
        maps = [torch.zeros(1, *self.shape, device=self.device)]
        for layer in self.chains[False]:
            maps.append(layer(maps[-1]))
        return sum(map(Tensor.numel, maps))

    @cached_property
    def head(self) -> nn.Linear:
        """The last dense layer that an image passes, whatever its name or place."""
        passed: list[nn.Linear] = []
        was_training = self.module.training
        with torch.no_grad(), ExitStack() as hooks:
            for layer in self.module.eval().modules():
                if isinstance(layer, nn.Linear):
                    hook = layer.register_forward_pre_hook(lambda layer, _: passed.append(layer))
                    hooks.enter_context(hook)
            self(torch.zeros(2, *self.shape))
        self.module.train(was_training)
        if not passed:
            raise InputError("model must end in an nn.Linear for this attack or strategy.")
        return passed[-1]

    def with_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The scores, and what the head made them from."""
        features: list[Tensor] = []
        with self.head.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])):
            return self(images), features[-1]

    @torch.no_grad()
    def _check(self, sample: Tensor, classes: int) -> None:
        try:
            scores = self.module.eval()(sample)
        except Exception as error:
            raise InputError(
                f"model cannot take the data's images of shape {self.shape}: {error}"
            ) from error
        if not isinstance(scores, Tensor) or scores.ndim != 2 or scores.shape[1] < classes:
            raise InputError(f"model must return a tensor of scores for each of {classes} classes.")

    def _try_channels_last(self, sample: Tensor) -> None:
        """It is up to twice as fast, but some models depend on how their maps lie in memory."""
        self.memory_format = torch.channels_last
        try:
            self.module.to(memory_format=torch.channels_last)
            for training in (False, True):
                self.module.train(training)
                self(sample.requires_grad_()).sum().backward(inputs=[sample])
        except RuntimeError:
            self.memory_format = torch.contiguous_format
            for tensor in (*self.module.parameters(), *self.module.buffers()):
                tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)

    @torch.no_grad()
    def _moved_statistics(self, sample: Tensor) -> list[str]:
        self.module.train()
        self(sample)
        moved = [
            name
            for name, buffer in self.module.named_buffers()
            if buffer.is_floating_point() and not torch.equal(buffer, self._buffers[name])
        ]
        self._reset_buffers()
        return moved

    @torch.no_grad()
    def _reset_buffers(self) -> None:
        for name, buffer in self.module.named_buffers():
            buffer.copy_(self._buffers[name])


def _is_compiled(layer: nn.Module) -> bool:
    """`torch.compile` would trace `Eager` too, over and over."""
    return hasattr(layer, "_orig_mod") or getattr(layer, "_compiled_call_impl", None) is not None


def _fails_channels_last(layer: nn.Module) -> bool:
    """On a CPU, PyTorch 2.14's backward pass raises for the first, and segfaults for the second."""
    if not isinstance(layer, nn.Conv2d):
        return False
    skips_pixels = max(layer.kernel_size) == 1 < max(layer.stride)
    return layer.out_channels == 1 or (skips_pixels and layer.in_channels // layer.groups % 16 > 0)
