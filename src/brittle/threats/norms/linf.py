"""L∞: every value may change by up to ε."""

import torch
from torch import Tensor

from brittle.randomness import signs, uniform
from brittle.threats.norms.ball import Ball, Pace


class Linf(Ball):
    name = "linf"
    order = torch.inf

    def size(self, delta: Tensor) -> Tensor:
        return delta.abs().amax(1)

    def price(self, origin: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
        return self.wall(x, gradient).sub_(x).sign_().mul_(gradient).sum(1)

    def stride(self, x: Tensor, gradient: Tensor, length: Tensor) -> Tensor:
        return torch.addcmul(x, gradient.sign(), length[:, None])

    def project(self, origin: Tensor, x: Tensor, eps: Tensor) -> Tensor:
        reach = eps[:, None]
        return x.clamp(origin - reach, origin + reach).clamp_(self.low, self.high)

    def advance(self, origin: Tensor, x: Tensor, way: Tensor, eps: Tensor, pace: Pace) -> Tensor:
        # Values at the box take nothing from the others' step here, so masking them is wasted.
        return self.project(origin, self.stride(x, way, pace * eps), eps)

    def random(self, origin: Tensor, eps: Tensor, keys: Tensor) -> Tensor:
        return self.clip(origin + eps[:, None] * signs(keys, origin.shape[1]))

    def random_inside(self, origin: Tensor, eps: Tensor, keys: Tensor) -> Tensor:
        return self.clip(origin + eps[:, None] * (2 * uniform(keys, origin.shape[1]) - 1))

    def faintest(self, values: int) -> float:
        return self.span / 255

    def eight_bit_budget(self, eps: Tensor) -> Tensor:
        level = self.span / 255
        return (eps / level - 1e-3).ceil().clamp_min(1) * level

    def to_eight_bit(self, origin: Tensor, x: Tensor, eps: Tensor) -> Tensor:
        start, reach = self.to_levels(origin), eps[:, None] * (255 / self.span) + 1e-4
        levels = self.to_levels(x).round().clamp((start - reach).ceil(), (start + reach).floor())
        return self.from_levels(levels.clamp(0, 255))
