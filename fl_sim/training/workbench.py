"""The run's network, for the attacks and defences that must run it themselves."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fl_sim.errors import InputError
from fl_sim.training.loop import Plan, Trainer
from fl_sim.training.network import Network


class Workbench:
    """Models are vectors and pixels run from 0 to 1. The network is built when first needed."""

    def __init__(
        self, build: Callable[[], Network], standardise: Callable[[Tensor], Tensor]
    ) -> None:
        self._build, self._standardise = build, standardise

    @cached_property
    def trainer(self) -> Trainer:
        return Trainer(self._build(), self._standardise)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one image."""
        return self.trainer.network.shape

    @property
    def classes(self) -> int:
        return self.trainer.network.classes

    @property
    def has_statistics(self) -> bool:
        """Whether a layer keeps or uses statistics of a batch, as BatchNorm does."""
        network = self.trainer.network
        return network.uses_batch_norm or len(network.names) > len(network.trained)

    def train(self, model: Tensor, plans: Sequence[Plan], rng: np.random.Generator) -> Tensor:
        """A row for each plan: the update that it makes, starting from `model`."""
        outcomes = self.trainer.train(model, plans, rng.spawn(len(plans)))
        return torch.stack([trained.update for trained in outcomes])

    def scores(self, models: Tensor, images: Tensor) -> Tensor:
        """(model, image, class) scores of each row of `models`, differentiable in the images."""
        network = self.trainer.network
        network.module.eval()
        inputs = self._standardise(images).to(network.device)

        def score(model: Tensor) -> Tensor:
            tensors = dict(zip(network.names, network.split(model), strict=True))
            with network.eager():
                return torch.func.functional_call(network.module, tensors, inputs)

        return torch.stack(list(map(score, models))).cpu()

    def output_layer(self) -> Tensor:
        """Places in the vector: a row for each output, with its weights and then its bias."""
        network = self.trainer.network
        places = network.split(torch.arange(sum(network.sizes)))
        of = dict(zip(map(id, network.trained.values()), places, strict=False))
        weight, bias = (of.get(id(part)) for part in (network.head.weight, network.head.bias))
        if weight is None or bias is None:
            raise InputError("model must train both the weights and a bias in its last layer.")
        return torch.cat([weight, bias[:, None]], dim=1).cpu()
