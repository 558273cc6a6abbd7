"""What the searches for an everyday change share."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brittle.attacks.base import Automatic
from brittle.attacks.noise import Noise
from brittle.attacks.oracle import Oracle, Rows
from brittle.threats import Threat


@dataclass(frozen=True)
class Everyday(Automatic):
    """What `auto` is for a change. It needs no gradient, and uses scores if there are any."""

    needs_gradient = False

    def craft(self, oracle: Oracle[Threat], rows: Rows) -> Tensor:
        """At one strength on its own, there is only what chance brings."""
        return Noise().craft(oracle, rows)


def mildest_known(oracle: Oracle[Threat], rows: Rows) -> Tensor:
    """The size of each row's closest example so far, also of those that chance has brought."""
    mildest = oracle.best.distance[rows.image]
    for tried in oracle.tried:
        mildest = mildest.minimum(torch.where(tried.success[rows.image], tried.size, torch.inf))
    return mildest
