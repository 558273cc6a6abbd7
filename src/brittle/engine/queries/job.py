"""A job under a cap."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from brittle.attacks import Oracle, Rows
from brittle.attacks.asking.oracle import Aids, Purse, QueryOracle
from brittle.attacks.eight_bit import ROUNDING_TRIES
from brittle.engine.inputs import Given
from brittle.engine.job import Clean, Job
from brittle.engine.pictures import MOST_BUDGETS
from brittle.engine.queries.ledger import Ledger, too_few
from brittle.engine.verifier import draws_for_a_verdict
from brittle.runs.queries import marks_up_to

_WORTH_A_CONTROL = 50  # verdicts for an image
_AT_ONCE = 16  # images, whose queries are lost if the model fails before the last of them


@dataclass(frozen=True, kw_only=True)
class QueryJob(Job):
    """`guide` is the judge itself, and `crafting_guide` may be another model."""

    ledger: Ledger
    exemplars: Mapping[int, int] = field(default_factory=dict)  # for a class, an image that gets it

    @property
    def cap(self) -> int:
        return self.ledger.cap

    @property
    def at_once(self) -> int:
        return min(super().at_once, self.config.batch_size or _AT_ONCE)

    @property
    def verdict_cost(self) -> int:
        return draws_for_a_verdict(self.scorer)

    @property
    def control_cost(self) -> int:
        """Kept back with or without a report, so that the report changes no number."""
        if self.cap < _WORTH_A_CONTROL * self.verdict_cost or self.settings.change:
            return 0
        budgets = sum(eps > 0 for eps in self.budgets) if self.budgets else MOST_BUDGETS
        return min(budgets, MOST_BUDGETS).bit_length() * self.verdict_cost

    @property
    def saving_cost(self) -> int:
        return self.config.save_images * (ROUNDING_TRIES * self.scorer.draws + self.verdict_cost)

    @property
    def attempt_cost(self) -> int:
        """On the way to a target, an example of a third class gets a verdict too."""
        return self.verdict_cost * (1 if self.config.target is None else 2)

    def queries_beside(self, positions: Collection[int]) -> int:
        return sum(count for i, count in self.ledger.spent.items() if i not in positions)

    def require_enough(self, attempts: int) -> None:
        taken = max((self.ledger.spent + self.ledger.set_aside).values(), default=0)
        needed = taken + self.verdict_cost + self.control_cost + self.saving_cost
        if (needed := needed + (attempts + len(self.by_chance)) * self.attempt_cost) > self.cap:
            raise too_few(self.cap, 2 * needed)

    def clean(self, positions: Sequence[int], *, gradient: bool = False) -> Clean:
        ledger, new = self.ledger, self.sample.new_tensor
        spent = new([ledger.spent[i] + self.verdict_cost for i in positions], dtype=torch.long)
        most = self.cap - self.control_cost - self.saving_cost
        ceiling = new([most - ledger.set_aside[i] for i in positions], dtype=torch.long)
        marks = new(marks_up_to(self.cap), dtype=torch.long).repeat(len(positions), 1)
        purse = Purse(spent, ceiling, spent.clone(), marks, marks * torch.inf)
        return replace(super().clean(positions), purse=purse)

    def oracle(self, clean: Clean) -> Oracle[Any]:
        assert clean.purse
        hints = self.crafting_guide if self.crafting_guide.sees_inside else None
        aids = Aids(self.gives_labels, hints, self._exemplars_for)
        return QueryOracle(
            self.guide, self.threat, clean.rows, clean.logits, clean.purse, aids, self.budgets
        )

    def _opening(self, x: Tensor, given: Given, gradient: bool) -> tuple[Tensor, Tensor | None]:
        return replace(self.scorer, draws=self.verdict_cost).logits(x), None

    def _exemplars_for(self, rows: Rows) -> Tensor:
        goal, chosen = rows.goal, rows.origin.clone()
        for pivot in goal.pivot.unique().tolist():
            others = (i for name, i in self.exemplars.items() if name not in (pivot, goal.reject))
            position = next(others, None) if goal.target is None else self.exemplars.get(pivot)
            if position is not None:
                chosen[goal.pivot == pivot] = self.pixels([position])
        return chosen
