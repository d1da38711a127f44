"""What an image data set is."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fl_sim.errors import InputError


@dataclass(frozen=True)
class Examples:
    """`images` is (count, channels, height, width): bytes, or floats from 0 to 1."""

    images: Tensor
    labels: Tensor

    def __post_init__(self) -> None:
        object.__setattr__(self, "images", torch.as_tensor(self.images))
        object.__setattr__(self, "labels", torch.as_tensor(self.labels).long())
        if self.images.ndim != 4 or self.labels.shape != self.images.shape[:1]:
            raise InputError(
                "data needs images of shape (count, channels, height, width) and a label for "
                f"each, and has {tuple(self.images.shape)} and {tuple(self.labels.shape)}."
            )

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: "Examples") -> "Examples":
        images = torch.cat([self.images, other.images])
        return Examples(images, torch.cat([self.labels, other.labels]))

    def take(self, rows: Any) -> "Examples":
        """A copy of these rows, with pixels as floats from 0 to 1."""
        rows = torch.as_tensor(rows, dtype=torch.long)
        images = self.images.index_select(0, rows).float()
        if self.images.dtype == torch.uint8:
            images /= 255
        return Examples(images, self.labels.index_select(0, rows))


@dataclass(frozen=True)
class ImageData:
    """`mean` and `std` are public constants: statistics of the images would leak them."""

    train: Examples
    test: Examples
    mean: float | Sequence[float] = 0.5
    std: float | Sequence[float] = 0.25

    def __post_init__(self) -> None:
        for split, examples in (("training", self.train), ("test", self.test)):
            images = examples.images
            if len(examples) == 0 or examples.labels.min() < 0:
                raise InputError(f"data needs {split} images, with labels from 0 up.")
            if images.dtype != torch.uint8 and not (images.min() >= 0 and images.max() <= 1):
                raise InputError(f"data's {split} pixels must be bytes, or floats from 0 to 1.")
        if self.test.images.shape[1:] != self.shape:
            raise InputError("data's training and test images differ in shape.")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.train.images.shape[1:])

    @cached_property
    def classes(self) -> int:
        return int(max(self.train.labels.max(), self.test.labels.max())) + 1

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.shape, self.mean, self.std)).encode())
        for examples in (self.train, self.test):
            for tensor in (examples.images, examples.labels):
                digest.update(np.ascontiguousarray(tensor).data)
        return digest.hexdigest()

    @cached_property
    def for_validation(self) -> "ImageData":
        """A tenth of the training set in the test set's place, to tune settings on."""
        return ImageData(*hold_out(self.train, 0.1), self.mean, self.std)

    def standardise(self, images: Tensor) -> Tensor:
        mean, std = (torch.tensor(value).view(-1, 1, 1) for value in (self.mean, self.std))
        return (images - mean).div_(std)


def hold_out(examples: Examples, share: float) -> tuple[Examples, Examples]:
    """Training and test examples, with `share` of each class held out. No seed changes it."""
    order = np.random.default_rng(0).permutation(len(examples))
    labels = examples.labels.numpy()[order]
    is_test = np.zeros(len(order), bool)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        is_test[rows[: round(share * len(rows))]] = True
    train, test = order[~is_test], order[is_test]
    return (
        Examples(examples.images[train], examples.labels[train]),
        Examples(examples.images[test], examples.labels[test]),
    )
