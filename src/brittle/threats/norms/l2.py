"""L2: the Euclidean length of the change is at most ε."""

import torch
from torch import Tensor
from torch.nn import functional as F

from brittle.randomness import normal
from brittle.threats.norms.ball import Ball, unit_length

_NEWTON_ROUNDS = 12


class L2(Ball):
    name = "l2"
    order = 2

    def size(self, delta: Tensor) -> Tensor:
        # `sum` adds pairwise; `norm` drifts by more than the allowance on large images.
        return delta.square().sum(1).sqrt()

    def price(self, origin: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
        free = self.movable(x, gradient)
        return (free * unit_length(free)).sum(1)

    def stride(self, x: Tensor, gradient: Tensor, length: Tensor) -> Tensor:
        return torch.addcmul(x, unit_length(gradient), length[:, None])

    def project(self, origin: Tensor, x: Tensor, eps: Tensor) -> Tensor:
        """The answer is clip(origin + t·δ) for some t ≤ 1."""
        delta = x - origin
        wanted, room = delta.square(), self.room(origin, delta).square_()
        solve = _by_newton if x.is_cpu else _by_sorting
        share = solve(wanted, room, eps[:, None].square())
        return self.clip(torch.addcmul(origin, delta, share.sqrt()))

    def faintest(self, values: int) -> float:
        # An attack's change is uneven: at a quarter of a level on average, its peaks are several.
        return float(self.span / 255 / 4 * values**0.5)

    def eight_bit_cost(self, delta: Tensor) -> Tensor:
        """A change of under a level everywhere has to become a whole level in a few places.

        The best change is along the gradient, so each value is worth as much as it has moved.
        """
        level, worth = self.span / 255, delta.abs().sort(descending=True).values
        places = (level * worth.cumsum(1) < delta.square().sum(1, keepdim=True)).sum(1)
        return self.size(delta).maximum((worth[:, 0] < level) * level * places.sqrt())

    def random(self, origin: Tensor, eps: Tensor, keys: Tensor) -> Tensor:
        return self.clip(self.stride(origin, normal(keys, origin.shape[1]), eps))


def _by_newton(wanted: Tensor, room: Tensor, budget: Tensor) -> Tensor:
    """The t² that spends the budget. The size is concave and piecewise linear in it, so Newton's
    method climbs there from inside the ball and ends in a few rounds."""
    share = (budget / wanted.sum(1, keepdim=True).clamp_min(1e-30)).clamp_max(1)
    for _ in range(_NEWTON_ROUNDS):
        spent = wanted * share
        spare = budget - torch.minimum(spent, room).sum(1, keepdim=True)
        short = (spare > 1e-6 * budget) & (share < 1)
        if not short.any():
            break
        slope = (room - spent).sign_().relu_().mul_(wanted).sum(1, keepdim=True)
        share = (share + short * spare / slope.clamp_min(1e-30)).clamp_max(1)
    return share


def _by_sorting(wanted: Tensor, room: Tensor, budget: Tensor) -> Tensor:
    """The same with no loop, for an accelerator: the size is the least of its linear pieces."""
    order = (room / wanted).argsort(1)  # in which the values reach the box
    wanted, room = wanted.gather(1, order), room.gather(1, order)
    stopped = F.pad(room[:, :-1], (1, 0)).cumsum(1)
    moving = wanted.flip(1).cumsum(1).flip(1).clamp_min(1e-30)
    return ((budget - stopped) / moving).amax(1, keepdim=True).clamp_max(1)
