"""The shared loop against one plain PyTorch model and optimiser for each client."""

import copy
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.utils.checkpoint import checkpoint

from fl_sim import models
from fl_sim.data.images import Examples
from fl_sim.training.evaluation import scores
from fl_sim.training.loop import Plan, Rule, Trainer
from fl_sim.training.network import Network

SHAPE = (3, 16, 16)
pytestmark = pytest.mark.usefixtures("one_thread")


class Viewing(nn.Module):
    """Not a chain, and takes a view that maps which lie channels last do not have."""

    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 4, 3), nn.Linear(4 * 14 * 14, 5)
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        return self.head(self.conv(x).tanh().view(len(x), -1))


class WritingThroughAView(Viewing):
    def forward(self, x):
        x = self.conv(x)
        if self.training:
            x.view(len(x), -1)[:, ::2] = 0
        return self.head(x.flatten(1))


class Checkpointed(nn.Module):
    """Runs its layers again in the backward pass, where they must take the same course."""

    def __init__(self):
        super().__init__()
        self.layers = normalised()

    def forward(self, x):
        return checkpoint(self.layers, x, use_reentrant=False)


def normalised():
    """Wide enough for Winograd's convolution."""
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3, 2, 1), nn.GroupNorm(2, 32), nn.Tanh(), nn.Conv2d(32, 32, 3)),
        *(nn.ELU(inplace=True), nn.Flatten(), nn.Linear(32 * 6 * 6, 5)),
    )


class Functional(nn.Module):
    """A chain, as tutorials write one. `extra` may make it something else."""

    def __init__(self, extra=lambda self, x: x):
        super().__init__()
        self.conv, self.head, self.extra = nn.Conv2d(3, 6, 5), nn.Linear(216, 5), extra

    def forward(self, x):
        x = self.extra(self, nn.functional.max_pool2d(self.conv(x).relu(), 2))
        return nn.functional.log_softmax(self.head(x.view(x.shape[0], -1)), dim=1)


def unusual():
    return nn.Sequential(
        nn.Conv2d(3, 6, 3, padding="same", bias=False, groups=3),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        nn.Sequential(nn.Conv2d(6, 4, 3, stride=2, dilation=2), nn.GELU(), nn.AvgPool2d(2)),
        nn.Flatten(),
        nn.Linear(4, 7, bias=False),
        nn.ReLU(inplace=True),
        nn.Linear(7, 5),
    )


MODELS = {
    "mlp": (lambda: models.mlp(SHAPE, 5), True),
    "lenet": (lambda: models.lenet(SHAPE, 5), True),
    "cnn": (lambda: models.cnn(SHAPE, 5), True),
    "unusual": (unusual, True),
    "resnet18": (lambda: models.resnet18(SHAPE, 5, width=4), False),
    "one channel": (
        lambda: nn.Sequential(nn.Conv2d(3, 1, 3), nn.Flatten(), nn.Linear(196, 5)),
        False,
    ),
    "viewing": (Viewing, False),
    "writing through a view": (WritingThroughAView, False),
    "normalised": (normalised, False),
    "checkpointed": (Checkpointed, False),
    "functional": (Functional, True),
}


def network_of(module, **options):
    return Network(module, SHAPE, 5, torch.device("cpu"), **options)


def examples(count):
    return Examples(torch.rand(count, *SHAPE), torch.randint(5, (count,)))


def by_hand(module, plan, rng):
    module, rule, own = copy.deepcopy(module).train(), plan.rule, plan.examples
    starts = [parameter.detach().clone() for parameter in module.parameters()]
    sgd = torch.optim.SGD(module.parameters(), rule.lr, weight_decay=rule.weight_decay)
    for order in rng.permuted(np.tile(np.arange(len(own)), (plan.epochs, 1)), axis=1):
        for batch in torch.tensor(order).split(plan.batch_size):
            sgd.zero_grad()
            loss = nn.functional.cross_entropy(module(own.images[batch]), own.labels[batch])
            pairs = list(zip(module.parameters(), starts, strict=True))
            if rule.proximal:
                loss += rule.proximal / 2 * sum((p - s).square().sum() for p, s in pairs)
            loss.backward()
            sgd.step()
            norm = torch.cat([(p.data - s).flatten() for p, s in pairs]).norm()
            if rule.bound and norm > rule.bound:
                for parameter, start in pairs:
                    parameter.data = start + (parameter.data - start) * rule.bound / norm
    return (parameters_to_vector(module.parameters()) - parameters_to_vector(starts)).detach()


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=5, phases=[Phase.generate])
@given(
    sizes=st.lists(st.integers(1, 13), min_size=1, max_size=4),
    batch_size=st.integers(2, 6),
    rule=st.sampled_from([Rule(0.02), Rule(0.02, bound=0.01), Rule(0.02, 0.1, proximal=2)]),
)
def test_each_client_gets_what_plain_sgd_gives(name, sizes, batch_size, rule):
    torch.manual_seed(0)
    make, is_grouped = MODELS[name]
    module = make()
    network = network_of(copy.deepcopy(module))
    trainer = Trainer(network, lambda images: images)
    assert network.can_group == is_grouped
    if "view" in name:  # weight decay passes over an unused parameter; a proximal term would not
        rule = replace(rule, proximal=0)
    plans = [Plan(examples(size), 1 + i % 2, batch_size, rule) for i, size in enumerate(sizes)]
    plans.append(Plan(examples(3), 1, 2, Rule(0.01)))
    found = trainer.train(
        network.vector(), plans, [np.random.default_rng(i) for i in range(len(plans))]
    )
    for i, (plan, trained) in enumerate(zip(plans, found, strict=True)):
        expected = by_hand(module, plan, np.random.default_rng(i))
        assert (trained.update - expected).norm() <= 2e-3 * expected.norm()


@pytest.mark.parametrize(
    "extra",
    [
        lambda self, x: x + x.relu(),
        lambda self, x: x.flip(3) if self.training else x,
        lambda self, x: x.tanh() if x.sum() > 0 else x,
        lambda self, x: x.tanh() if random.random() > 0.999 else x,
        lambda self, x: x.tanh() if np.random.rand() > 0.999 else x,
        lambda self, x: setattr(self, "kept", x) or x,
        lambda self, x: x.reshape(len(x), 4, 9, 6),
        lambda self, x: [x.tanh(), x][1],
    ],
)
def test_a_module_that_is_more_than_a_chain_runs_its_own_forward(extra):
    assert not network_of(Functional(extra)).can_group


def test_a_view_keeps_a_model_from_the_faster_layout_only_if_it_is_written_through():
    assert network_of(Viewing()).memory_format == torch.channels_last
    assert network_of(WritingThroughAView()).memory_format == torch.contiguous_format


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("name", "pixel"), [("lenet", torch.nan), ("cnn", torch.inf)])
def test_a_diverging_client_does_not_touch_its_stack(name, pixel):
    network = network_of(MODELS[name][0]())
    sound, broken = examples(6), examples(6)
    broken.images[0, 0, 5, 5] = pixel
    plans = [Plan(own, 2, 4, Rule(0.1, bound=0.1)) for own in (sound, broken, examples(3))]
    rngs = [np.random.default_rng(0) for _ in plans]
    found = Trainer(network, lambda images: images).train(network.vector(), plans, rngs)
    assert [bool(trained.update.isfinite().all()) for trained in found] == [True, False, True]


def test_statistics_are_exchanged_and_bounded_but_frozen_weights_and_constants_are_not():
    module = nn.Sequential(nn.Flatten(), nn.Linear(768, 4), nn.BatchNorm1d(4), nn.Linear(4, 5))
    module[1].requires_grad_(False)
    module.register_buffer("constant", torch.ones(3))
    network = network_of(module)
    assert network.names == [
        *("2.weight", "2.bias", "3.weight", "3.bias", "2.running_mean", "2.running_var")
    ]
    plan = Plan(examples(9), 1, 4, Rule(0.1, bound=0.05))  # the last batch would be one example
    trainer = Trainer(network, lambda images: images)
    (trained,) = trainer.train(network.vector(), [plan], [np.random.default_rng(0)])
    assert trained.update.norm() == pytest.approx(0.05, rel=1e-4)
    assert trained.update[-8:].abs().min() > 0


@pytest.mark.parametrize("name", ["cnn", "viewing"])
def test_bfloat16_trains_to_nearly_the_same_update(name):
    torch.manual_seed(0)
    module, plan = MODELS[name][0](), Plan(examples(12), 1, 6, Rule(0.02))

    def update(precision):
        network = network_of(copy.deepcopy(module), precision=precision)
        trainer = Trainer(network, lambda images: images)
        return trainer.train(network.vector(), [plan], [np.random.default_rng(0)])[0].update

    assert 0.95 < torch.cosine_similarity(update("float32"), update("bfloat16"), dim=0) < 1 - 1e-7


@pytest.mark.parametrize("name", MODELS)
def test_evaluation_is_the_modules_own_in_any_number_of_lanes(name):
    module, images = MODELS[name][0](), torch.rand(233, *SHAPE)
    expected = module.eval()(images).detach()
    network = network_of(module)
    found = [scores(network, images, 1, lanes) for lanes in (1, 3)]
    torch.testing.assert_close(found[0], expected, atol=1e-4, rtol=1e-4)
    assert torch.equal(*found)


def test_evaluation_switches_dropout_off():
    module = nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Dropout(), nn.Linear(392, 5))
    images = torch.rand(8, *SHAPE)
    torch.testing.assert_close(scores(network_of(module), images, 1, 1), module.eval()(images))


@pytest.mark.parametrize(
    ("name", "count"), [("mlp", 25_450), ("lenet", 44_426), ("cnn", 1_199_882)]
)
def test_parameter_counts(name, count):
    module = getattr(models, name)((1, 28, 28), 10)
    assert sum(parameter.numel() for parameter in module.parameters()) == count
