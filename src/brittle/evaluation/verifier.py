"""The judge of every example. It trusts nothing that an attack says, and runs the user's model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from brittle.attacks.oracle import Rows
from brittle.models.classifier import Classifier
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


def judge(classifier: Classifier, threat: Threat, rows: Rows, x: Tensor) -> Judgement:
    distance = threat.size(x - rows.origin)
    valid = threat.contains(rows.origin, x, rows.eps)
    x = torch.where(valid[:, None], x, rows.origin)
    single = replace(classifier, draws=1)
    draws = [single.logits(x) for _ in range(DRAWS if classifier.draws > 1 else 1)]
    goal, untargeted = rows.goal, rows.goal.untargeted()
    margins = [classifier.safety_margin(logits) for logits in draws]
    success, error = (
        torch.stack([aim.lead(z) > least for z, least in zip(draws, margins, strict=True)]).sum(0)
        >= min(DRAWS_NEEDED, len(draws))
        for aim in (goal, untargeted)
    )
    shares = torch.stack(draws).softmax(2).mean(0)
    # A wrong class that leads by less than the margin is not yet a verdict.
    rival = untargeted.others(shares.nan_to_num()).argmax(1)
    predicted = torch.where(error & valid, rival, goal.label)
    return Judgement(
        valid,
        answered=torch.stack(margins).isfinite().all(0),
        success=success & valid,
        error=error & valid,
        distance=torch.where(valid, distance.minimum(rows.eps), distance),
        predicted=predicted,
        confidence=shares.gather(1, predicted[:, None])[:, 0],
        lead=goal.lead(torch.stack(draws).mean(0)),
    )


def classes_by_row(columns: Sequence[Judgement]) -> list[list[int | None]]:
    """Each row's class in each of these verdicts; None where the model gave no finite answer."""
    table = torch.stack([column.predicted.where(column.answered, -1) for column in columns], 1)
    return [[index if index >= 0 else None for index in row] for row in table.tolist()]
