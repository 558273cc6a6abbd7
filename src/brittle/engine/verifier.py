"""The check on every example. It trusts nothing that an attack says, and asks the judge."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from brittle.attacks.oracle import Rows
from brittle.goals import Goal
from brittle.models.scorer import Scorer
from brittle.rows import Rowwise
from brittle.threats import Threat

# A random model is fooled if this many of its fresh draws are. A coin toss would pass 1 time in 40.
DRAWS, DRAWS_NEEDED = 32, 22


@dataclass
class Judgement(Rowwise):
    valid: Tensor  # finite, inside the budget and inside the range
    answered: Tensor  # the logits are finite
    success: Tensor  # valid, and the goal is met
    error: Tensor  # valid, and the class is wrong
    distance: Tensor
    predicted: Tensor
    confidence: Tensor
    lead: Tensor  # how far past the goal the scores are; negative if short of it

    @classmethod
    def of_clean(cls, rows: Rows, logits: Tensor) -> Judgement:
        """For unchanged images that are known to be right."""
        yes = torch.ones_like(rows.eps, dtype=torch.bool)
        return cls(
            valid=yes,
            answered=yes,
            success=~yes,
            error=~yes,
            distance=torch.zeros_like(rows.eps),
            predicted=rows.goal.label,
            confidence=logits.softmax(1).amax(1),
            lead=rows.goal.lead(logits),
        )


def draws_for_a_verdict(scorer: Scorer) -> int:
    return DRAWS if scorer.draws > 1 else 1


def verify(scorer: Scorer, threat: Threat, rows: Rows, parameters: Tensor) -> Judgement:
    x = threat.render(rows.origin, parameters)
    distance = threat.measure(rows.origin, parameters)
    valid = threat.in_range(x) & (distance <= threat.allowance(rows.eps))
    x = torch.where(valid[:, None], x, rows.origin)
    one_draw = replace(scorer, draws=1)
    draws = [one_draw.logits(x) for _ in range(draws_for_a_verdict(scorer))]

    def is_met(goal: Goal) -> Tensor:
        clear = torch.stack([goal.lead(logits) > scorer.margin(logits) for logits in draws])
        return valid & (clear.sum(0) >= min(DRAWS_NEEDED, len(draws)))

    error, shares = is_met(rows.goal.untargeted()), torch.stack(draws).softmax(2).mean(0)
    # A wrong class that leads by less than the margin is not yet a verdict.
    rival = rows.goal.untargeted().others(shares.nan_to_num()).argmax(1)
    predicted = torch.where(error, rival, rows.goal.label)
    return Judgement(
        valid,
        answered=torch.stack([*map(scorer.margin, draws)]).isfinite().all(0),
        success=error if rows.goal.target is None else is_met(rows.goal),
        error=error,
        distance=torch.where(valid, distance.minimum(rows.eps), distance),
        predicted=predicted,
        confidence=shares.gather(1, predicted[:, None])[:, 0],
        lead=rows.goal.lead(torch.stack(draws).mean(0)),
    )
