"""What every attack is: frozen settings, bound to no model and no ε."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from brittle.attacks.oracle import Oracle, Rows, Search
from brittle.budgets import NORMS
from brittle.errors import BrittleError, unknown
from brittle.goals import margin
from brittle.threats import Ball, Threat

_EFFORTS = ("quick", "standard", "thorough")


class Attack(ABC):
    name: ClassVar[str] = "custom"
    norms: ClassVar[tuple[str, ...]] = ("linf", "l2", "l1")
    # Known to overstate robustness when it is used alone.
    weak: ClassVar[bool] = False
    # False if ε is a step size, which the change may exceed.
    bounded: bool = True
    # True if it aims only to cross the boundary, and has no use for steps past it.
    stops_at_boundary: ClassVar[bool] = False
    needs_gradient: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for setting, value in vars(self).items():
            least = 1 if setting in ("steps", "restarts", "candidates", "searches") else 0
            if isinstance(value, int | float) and not least <= value < math.inf:
                raise BrittleError(f"{self.name} got {setting}={value}. Use {least} or more.")

    @classmethod
    def from_text(cls, settings: dict[str, str]) -> Self:
        if not vars(cls()):
            raise BrittleError(f"{cls.name} has no settings.")
        for setting in settings.keys() - vars(cls()):
            raise unknown(f"{cls.name} setting", setting, vars(cls()))
        try:
            return TypeAdapter(cls).validate_python(settings)
        except ValidationError as error:
            problem = error.errors()[0]["msg"].removeprefix("Value error, ").rstrip(".")
            raise BrittleError(f"Cannot use {cls.name} with {settings}: {problem}.") from None

    def settings(self) -> dict[str, str]:
        """What the result records, and what has to match for a run to resume."""
        return {setting: repr(value) for setting, value in vars(self).items()}

    def suits(self, threat: Threat) -> bool:
        """By default a ball in one of `norms`, or in a norm of the user's own."""
        return isinstance(threat, Ball) and (threat.name in self.norms or threat.name not in NORMS)

    def check_goal(self, targeted: bool) -> None:  # noqa: B027
        """Refuse a goal that the attack cannot pursue. The built-in ones pursue all."""

    @property
    def label(self) -> str:
        """The name in tables and legends."""
        return self.name

    @property
    def opens_with_gradient(self) -> bool:
        """Whether it calls `Oracle.opening`, so that the clean pass should take a gradient."""
        return False

    @property
    def scout(self) -> Attack | None:
        """A cheap version that a sweep may use to find where the full one is worth running."""
        return None

    @abstractmethod
    def craft(self, oracle: Oracle[Any], rows: Rows) -> Tensor:
        """The threat's parameters for each row: an example if one was found, else the best try."""


class MinimalAttack(Attack):
    """An attack that can look for the smallest perturbation."""

    stops_at_boundary = True
    # True if it has a better way than `minimise` to answer for a given budget.
    uses_budget: ClassVar[bool] = False

    @abstractmethod
    def minimise(self, oracle: Oracle[Any], rows: Rows) -> None:
        """Leave each image's closest example in the oracle; one within `rows.eps` will do."""

    def craft(self, oracle: Oracle[Any], rows: Rows) -> Tensor:
        if len(unsolved := rows[oracle.best.distance[rows.image].isinf()]):
            self.minimise(oracle, unsolved)
        nearest = oracle.threat.project(rows.origin, oracle.best.x[rows.image], rows.eps)
        return oracle.outcome(rows, Search(rows, rows.slots(), nearest))


@dataclass(frozen=True)
class Automatic(MinimalAttack):
    """What `auto` stands for. Which one that is depends on the threat."""

    name = "auto"
    effort: str = "standard"

    def __post_init__(self) -> None:
        if self.effort not in _EFFORTS:
            raise unknown("effort", self.effort, _EFFORTS)

    @property
    def label(self) -> str:
        return self.name if self.effort == "standard" else f"{self.name} ({self.effort})"


def best_of(
    oracle: Oracle[Any], rows: Rows, attempts: Sequence[Callable[[Tensor], Tensor]]
) -> Tensor:
    """Each attempt gets the places of the rows that still stand; a row keeps its best point."""
    todo = rows.slots()
    if len(attempts) == 1:
        return attempts[0](todo)
    best = oracle.threat.unchanged(rows.origin).clone()
    highest = torch.full_like(rows.eps, -torch.inf)
    for attempt in attempts:
        x = attempt(todo)
        value = oracle.score(rows[todo], x, margin)
        higher = value > highest[todo]
        best[todo[higher]], highest[todo[higher]] = x[higher], value[higher]
        if not len(todo := todo[~oracle.broken(rows[todo])]):
            break
    return oracle.outcome(rows, Search(rows, rows.slots(), best))


def cosine(step: int, steps: int, first: float = 1.0, last: float = 0.0) -> float:
    """Half a cosine wave from `first` at step 0 towards `last` at `steps`."""
    return last + (first - last) * (1 + math.cos(math.pi * step / steps)) / 2
