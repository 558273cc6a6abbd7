"""The queries that are spent outside the attack, each on the account of one image."""

from collections import Counter
from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

from brittle.errors import BrittleError

FEWEST = 10


def parse_cap(queries: object) -> int | None:
    if queries is None:
        return None
    if not isinstance(queries, Integral) or not FEWEST <= int(queries) <= 10**9:
        raise BrittleError(
            f"Cannot use {queries!r} queries. Give a whole number of at least {FEWEST}: the "
            "preflight, the clean answer and the verdict take some."
        )
    return int(queries)


def too_few(cap: int, needed: int | None = None) -> BrittleError:
    remedy = f"Give --queries {needed} or more." if needed else "Raise --queries."
    return BrittleError(
        f"{cap} queries for an image do not cover the preflight and the verdicts. {remedy}"
    )


class Ledger:
    def __init__(self, cap: int) -> None:
        self.cap = cap
        self.spent = Counter[int]()  # by position
        self.set_aside = Counter[int]()  # for a replay, whether or not there will be one
        self._known: dict[int, Tensor] = {}

    def know(self, positions: Sequence[int], images: Tensor) -> None:
        """These are for the preflight."""
        self._known.update(zip(positions, images.flatten(1), strict=True))

    def charge_nearest(self, images: Tensor) -> None:
        """The preflight also asks about blends and noise. Each counts for the nearest image."""
        positions, known = list(self._known), torch.stack([*self._known.values()]).float()
        nearest = torch.cdist(images.detach().flatten(1).to(known), known).argmin(1)
        self.charge([positions[place] for place in nearest.tolist()])

    def charge_evenly(self, count: int) -> None:
        """For a preflight that had ended before it was clear that there would be a cap."""
        positions = list(self._known)
        self.charge([positions[number % len(positions)] for number in range(count)])

    def charge(self, positions: Sequence[int], cost: int = 1) -> None:
        """Call this before the model is asked."""
        for position in positions:
            self.spent[position] += cost
            if self.spent[position] > self.cap:
                raise too_few(self.cap)
