"""Training on everyday changes, through the same threats that `check` tries."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from brittle.budgets import Bounds
from brittle.errors import BrittleError
from brittle.randomness import fork, uniform
from brittle.threats.changes import Change, make_change

_BEYOND_STRONG = 0.25  # of the way to the most, so that the strong setting is not at the edge


@dataclass(frozen=True)
class Everyday:
    changes: tuple[Change, ...]

    @classmethod
    def parse(cls, against: str | Sequence[str] | None) -> Everyday | None:
        if against is None:
            return None
        joined = against if isinstance(against, str) else ",".join(map(str, against))
        changes = [make_change(name) for name in joined.split(",") if name.strip()]
        if not changes:
            raise BrittleError("--against names no change. Give some, as in blur,jpeg.")
        return cls(tuple({change.name: change for change in changes}.values()))

    @property
    def names(self) -> list[str]:
        return [change.name for change in self.changes]

    def within(self, bounds: Bounds, shape: tuple[int, ...]) -> Everyday:
        changes = tuple(change.within(bounds, shape) for change in self.changes)
        for change in changes:
            if reason := change.obstacle():
                raise BrittleError(f"{reason} Leave {change.name} out of --against.")
        return Everyday(changes)

    def changed(self, x: Tensor, keys: Tensor, share: float = 1.0) -> Tensor:
        """`share` of the images with one change each, more often strong than mild."""
        images, dice = x.flatten(1).clone(), uniform(keys, 2).to(x)
        choices = (dice[:, 0] / share * len(self.changes)).floor()
        for number, change in enumerate(self.changes):
            if not (rows := choices == number).any():
                continue
            mild, strong, most = change.strengths
            top = strong + _BEYOND_STRONG * (most - strong)
            strengths = top - (top - mild) * dice[rows, 1].square()
            parameters = change.random(images[rows], strengths, fork(keys.to(x.device)[rows], 1))
            images[rows] = change.render(images[rows], parameters)
        return images.view_as(x)
