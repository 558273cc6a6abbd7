"""Bookkeeping that waits, so that an accelerator does it for several steps in one go."""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from brittle.rows import Rowwise

MOST_STEPS = 8
# Larger steps take longer than their launches, so waiting would only cost memory.
_MOST_BYTES = 2**26


@dataclass
class Points(Rowwise):
    image: Tensor
    x: Tensor

    def kept(self) -> Self:
        """Safe from an attack that writes into the same tensors again."""
        return replace(self, x=self.x.clone())


class Backlog[P: Points]:
    def __init__(self) -> None:
        self._waiting: list[P] = []

    def add(self, points: P) -> bool:
        """Returns whether it is time to take them. On a CPU, nothing is gained by waiting."""
        size = points.x.nbytes + sum(earlier.x.nbytes for earlier in self._waiting)
        is_due = points.x.is_cpu or len(self._waiting) + 1 >= MOST_STEPS or size > _MOST_BYTES
        self._waiting.append(points if is_due else points.kept())
        return is_due

    def take(self) -> P | None:
        waiting, self._waiting = self._waiting, []
        return waiting[0].joined(waiting[1:]) if waiting else None
