"""Conditional distributions of a few coordinates: the factors of a posterior density."""

import math
from abc import ABC, abstractmethod

import torch
import zuko
from torch import Tensor, nn

from lf2i_lightning.networks.backbone import redraw_weights, zero_outputs
from lf2i_lightning.networks.fitting import perceptron


def log_normal(value: Tensor) -> Tensor:
    return -(value.square() + math.log(2 * math.pi)).sum(-1) / 2


def joined(first: Tensor, second: Tensor) -> Tensor:
    """Concatenate along the last axis, broadcasting the others."""
    return torch.cat(zuko.utils.broadcast(first, second, ignore=1), -1)


class Factor(nn.Module, ABC):
    """p(value | context). Leading axes broadcast, so a context is read once for many values."""

    #: The width of `encode`'s result.
    width: int
    #: Rough multiply-adds for one `log_prob`.
    work: float

    @abstractmethod
    def log_prob(self, value: Tensor, context: Tensor) -> Tensor: ...

    @abstractmethod
    def draw(self, noise: Tensor, context: Tensor) -> Tensor:
        """The value that standard normal `noise` maps to."""

    @abstractmethod
    def loss(self, value: Tensor, context: Tensor) -> Tensor:
        """`(N,)`, relative to that of a standard normal if the value is continuous."""

    def encode(self, value: Tensor) -> Tensor:
        """`value` as context for later factors."""
        return value.clamp(-5, 5)


class CategoricalFactor(Factor):
    """One categorical coordinate, whose value is its index."""

    def __init__(self, categories: int, context: int, width: int) -> None:
        super().__init__()
        self.width, self.work = categories, width * (context + categories)
        self.logits = perceptron(context, width, categories)

    def log_prob(self, value: Tensor, context: Tensor) -> Tensor:
        return (self.logits(context).log_softmax(-1) * self.encode(value)).sum(-1)

    def draw(self, noise: Tensor, context: Tensor) -> Tensor:
        steps = self.logits(context).softmax(-1).cumsum(-1)[..., :-1]
        return (steps < torch.special.ndtr(noise)).sum(-1, keepdim=True).float()

    def loss(self, value: Tensor, context: Tensor) -> Tensor:
        return -self.log_prob(value, context)

    def encode(self, value: Tensor) -> Tensor:
        return (value.round() == torch.arange(self.width, device=value.device)).float()


class SplineFactor(Factor):
    """A neural spline flow (Durkan et al., arXiv:1906.04032) that starts as the identity."""

    def __init__(self, size: int, context: int, width: int, transforms: int, bins: int) -> None:
        super().__init__()
        self.flow = zuko.flows.NSF(
            size,
            context,
            bins=bins,
            transforms=transforms,
            hidden_features=(width, width) if size > 1 else (width,),
            activation=nn.SiLU,
        )
        for transform in self.flow.transform.transforms:
            redraw_weights(list(transform.hyper)[:-1], 1.5)
            if size > 1:
                # Sharp in the coordinates from the start, which the wide context would drown.
                nn.init.normal_(transform.hyper[0].weight[:, :size], std=2 * size**-0.5)
                nn.init.normal_(transform.hyper[0].bias, std=1.5)
            zero_outputs(transform.hyper[-1])
        weights = sum(parameter.numel() for parameter in self.parameters())
        self.width, self.work = size, weights * (size > 1) + 1000 * size * bins * transforms

    def log_prob(self, value: Tensor, context: Tensor) -> Tensor:
        noise, log_slope = self.flow.transform(context).call_and_ladj(_broadcast(value, context))
        return log_normal(noise) + log_slope

    def draw(self, noise: Tensor, context: Tensor) -> Tensor:
        return self.flow.transform(context).inv(_broadcast(noise, context))

    def loss(self, value: Tensor, context: Tensor) -> Tensor:
        return log_normal(value) - self.log_prob(value, context)


def _broadcast(value: Tensor, context: Tensor) -> Tensor:
    return zuko.utils.broadcast(value, context, ignore=1)[0]
