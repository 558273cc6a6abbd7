"""L1: the changes add up to at most ε."""

import torch
from torch import Tensor

from brittle.randomness import signs, uniform
from brittle.threats.norms.ball import Ball, Pace, bisect, unit_length


class L1(Ball):
    name = "l1"
    order = 1
    momentum = 0.35

    def size(self, delta: Tensor) -> Tensor:
        return delta.abs().sum(1)

    def price(self, origin: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
        return self.movable(x, gradient).abs_().amax(1)

    def stride(self, x: Tensor, gradient: Tensor, length: Tensor) -> Tensor:
        """Fill the values with the largest gradients up to the box, until `length` is spent."""
        order = gradient.abs().argsort(dim=1, descending=True, stable=True)
        room = self.room(x, gradient).gather(1, order)
        left = (length[:, None] - (room.cumsum(1) - room)).clamp_min(0)
        return x + gradient.sign() * torch.zeros_like(x).scatter_(1, order, room.minimum(left))

    def project(self, origin: Tensor, x: Tensor, eps: Tensor) -> Tensor:
        """The answer takes one common amount off every change and clips the rest to the box."""
        delta = x - origin
        wanted, room = delta.abs(), self.room(origin, delta)

        def kept(cut: Tensor) -> Tensor:
            return (wanted - cut[:, None]).relu_().clamp_max_(room)

        if x.is_cpu:
            below, above = bisect(lambda cut: kept(cut).sum(1) <= eps, wanted.amax(1), 16)
        else:
            below, above = _bends_around(wanted, room, eps)
        # The size is linear between so close a pair, and a blend of the two meets ε exactly.
        large, small = kept(below), kept(above)
        blend = (eps - small.sum(1)) / (large - small).sum(1).clamp_min(1e-30)
        moved = torch.lerp(small, large, blend.clamp(0, 1)[:, None])
        way = delta.sign() * (eps > 0)[:, None]  # at zero, rounding would leave a trace
        x = self.clip(torch.addcmul(origin, moved, way))
        # Many values that each round outwards can add up to more than a small ε allows.
        is_over = self.size(x - origin) > self.allowance(eps)
        return torch.where(is_over[:, None], x.nextafter(origin), x)

    def advance(self, origin: Tensor, x: Tensor, way: Tensor, eps: Tensor, pace: Pace) -> Tensor:
        # The steepest step moves a few values at a time. A dense one lets the projection choose,
        # and its length is that of ε spent on values that each cross the whole range.
        length = pace * (eps * self.span).sqrt()
        step = unit_length(self.movable(x, way))
        return self.project(origin, torch.addcmul(x, step, length[:, None]), eps)

    def random(self, origin: Tensor, eps: Tensor, keys: Tensor) -> Tensor:
        count = origin.shape[1]
        sizes = -uniform(keys, count).log()
        delta = sizes * (eps / sizes.sum(1))[:, None] * signs(keys + 1, count)
        # Thousands of tiny changes each round a little, which the projection makes up for.
        return self.project(origin, origin + delta, eps)


def _bends_around(wanted: Tensor, room: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
    """The two cuts between which the size passes ε, with no loop, for an accelerator.

    As the cut falls, a value starts to move at `wanted`, and stops `room` later.
    """
    stops = (wanted - room).relu_()
    bends, order = torch.cat([wanted, stops], 1).sort(dim=1, descending=True, stable=True)
    moving = torch.where(order < wanted.shape[1], 1.0, -1.0).cumsum(1)
    sizes = (moving[:, :-1] * -bends.diff(dim=1)).cumsum(1)  # at each bend after the first
    last = (sizes[:, :-1] <= eps[:, None]).sum(1, keepdim=True)
    return bends[:, 1:].gather(1, last)[:, 0], bends.gather(1, last)[:, 0]
