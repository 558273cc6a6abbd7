"""Each image's closest successful example so far."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brittle.attacks.backlog import Backlog, Points


@dataclass
class _Offer(Points):
    size: Tensor
    is_closer: Tensor  # than all before it


class Best:
    def __init__(self, unchanged: Tensor) -> None:
        # The extra last place takes the losers' writes, so no step has to look at the result.
        self._x = torch.cat([unchanged, unchanged[:1]])
        self.distance = torch.full_like(unchanged[:, 0], torch.inf)
        self._offers = Backlog[_Offer]()

    @property
    def x(self) -> Tensor:
        self._keep_winners()
        return self._x[:-1]

    def offer(self, image: Tensor, x: Tensor, size: Tensor) -> Tensor:
        """Say which `x` beat their image's best, and keep the closest. A failure's size is ∞."""
        is_closer = size < self.distance[image]
        self.distance.scatter_reduce_(0, image, size, "amin")
        if self._offers.add(_Offer(image, x, size, is_closer)):
            self._keep_winners()
        return is_closer

    def _keep_winners(self) -> None:
        if (offer := self._offers.take()) is None:
            return
        image, x = offer.image, offer.x
        # Of several rows that tie for one image, the first wins. MPS reduces only floats so.
        slots = torch.arange(len(x), dtype=torch.float32, device=x.device)
        claims = slots.where(offer.is_closer & (offer.size == self.distance[image]), torch.inf)
        first = slots.new_empty(len(self.distance))
        first.scatter_reduce_(0, image, claims, "amin", include_self=False)
        self._x.index_copy_(0, torch.where(first[image] == slots, image, len(self.distance)), x)
