"""L0: at most ε values change, each channel on its own, by any amount."""

import torch
from torch import Tensor

from brittle.randomness import signs, uniform
from brittle.threats.norms.ball import Ball, Pace

_MOST_LOYALTY = 0.5  # with more, a slow search would never swap a value


def strongest(scores: Tensor, count: Tensor) -> Tensor:
    """A mask of each row's `count` highest scores."""
    # Reading the largest count would stall an accelerator, which ranks all in no more time.
    most = min(int(count.max()), scores.shape[1]) if count.is_cpu else scores.shape[1]
    order = scores.topk(most).indices
    chosen = torch.arange(1, most + 1, device=scores.device) <= count[:, None]
    return torch.zeros_like(scores, dtype=torch.bool).scatter_(1, order, chosen)


class L0(Ball):
    name = "l0"
    order = 0
    momentum = 0.8

    def size(self, delta: Tensor) -> Tensor:
        return delta.sign().abs_().sum(1)

    def price(self, origin: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
        return (gradient.abs() * self.room(x, gradient) * (x == origin)).amax(1)

    def stride(self, x: Tensor, gradient: Tensor, length: Tensor) -> Tensor:
        wall = self.wall(x, gradient)
        return torch.where(strongest(gradient * (wall - x), length), wall, x)

    def project(self, origin: Tensor, x: Tensor, eps: Tensor) -> Tensor:
        inside = self.clip(x)
        saved = (x - origin).square() - (x - inside).square()
        return torch.where(strongest(saved, eps), inside, origin)

    def advance(self, origin: Tensor, x: Tensor, way: Tensor, eps: Tensor, pace: Pace) -> Tensor:
        """Change the values that promise most. Those changed already keep their place unless
        clearly outbid, and the lower the pace, the more clearly."""
        wall = self.wall(origin, way)
        loyalty = (0.05 / pace * torch.ones_like(eps)).clamp_max(_MOST_LOYALTY)[:, None]
        worth = way * (wall - origin) * (1 + (x - origin).sign().abs_() * loyalty)
        return torch.where(strongest(worth, eps), wall, origin)

    def usable(self, radius: Tensor, values: int) -> Tensor:
        return radius.ceil().clamp(1, values)

    def just_under(self, distance: Tensor) -> Tensor:
        return distance - 1

    def random(self, origin: Tensor, eps: Tensor, keys: Tensor) -> Tensor:
        count = origin.shape[1]
        wall = self.wall(origin, signs(keys + 1, count))
        return torch.where(strongest(uniform(keys, count), eps), wall, origin)

    def allowance(self, eps: Tensor) -> Tensor:
        return eps

    def eight_bit_budget(self, eps: Tensor) -> Tensor:
        return eps.ceil()
