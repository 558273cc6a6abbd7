"""What success is, and the losses that lead to it. Attacks raise every loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from brittle.rows import Rowwise


@dataclass
class Goal(Rowwise):
    """Leave `label` or, with a `target`, reach it. A `rival` is the wrong class to steer for.

    The class `reject` means "no answer": to leave the label, a wrong class has to beat both.
    """

    label: Tensor
    target: Tensor | None = None
    rival: Tensor | None = None
    reject: int | None = None
    heat: Tensor | None = None  # wrong classes about this far behind the best are steered for too

    @property
    def pivot(self) -> Tensor:
        """The class whose logit decides success: it has to lose, or as a target to win."""
        return self.label if self.target is None else self.target

    @property
    def sign(self) -> int:
        return -1 if self.target is None else 1

    def untargeted(self) -> Goal:
        return Goal(self.label, reject=self.reject)

    def bare(self) -> Goal:
        """Without what only steers a search."""
        return Goal(self.label, self.target, reject=self.reject)

    def towards(self, rival: Tensor) -> Goal:
        return replace(self, rival=rival)

    def softened(self, heat: Tensor) -> Goal:
        return replace(self, heat=heat)

    def own(self, logits: Tensor) -> Tensor:
        """The pivot's logit, or the reject class's where that is the higher one to beat."""
        pivot = _pick(logits, self.pivot)
        if self.reject is None or self.target is not None:
            return pivot
        both = torch.stack([pivot, logits[:, self.reject]], 1)
        # The gradient pushes on both, since a reject score often just trails the best rival's.
        heat = (logits.amax(1) - logits.amin(1)).detach()[:, None].clamp_min(1e-30) / 3
        soft = ((both.detach() / heat).softmax(1) * both).sum(1)
        return both.detach().amax(1) + (soft - soft.detach())

    def others(self, logits: Tensor) -> Tensor:
        """The logits with those of `own` put out of reach."""
        others = logits.scatter(1, self.pivot[:, None], -torch.inf)
        if self.reject is not None and self.target is None:
            others[:, self.reject] = -torch.inf
        return others

    def best_rivals(self, scores: Tensor, most: int) -> Tensor:
        """For each row, up to `most` of the wrong classes that score highest."""
        count = scores.shape[1] - 1 - (self.reject is not None)
        return self.others(scores).topk(min(most, count)).indices

    def lead(self, logits: Tensor) -> Tensor:
        """How far past success the logits are: negative while the goal is not met."""
        own, other = self.own(logits), self.others(logits).amax(1)
        return other - own if self.target is None else own - other


Loss = Callable[[Tensor, Goal], Tensor]


def _pick(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None]).squeeze(1)


def margin(logits: Tensor, goal: Goal) -> Tensor:
    """The lead of the row's rival over the label, or the goal's own lead without one."""
    if goal.rival is None:
        return goal.lead(logits)
    return _pick(logits, goal.rival) - goal.own(logits)


def log_odds(logits: Tensor, goal: Goal) -> Tensor:
    """Cross-entropy's gradient direction, from a form that no confidence can saturate."""
    logits = logits - goal.own(logits)[:, None]
    return -goal.sign * goal.others(logits).logsumexp(1)


def logit_ratio(logits: Tensor, goal: Goal) -> Tensor:
    """Croce and Hein's DLR: the margin over the spread of the top logits.

    Below four classes the spread would be the margin itself, so the margin serves alone.
    """
    if logits.shape[1] < 4:
        return margin(logits, goal)
    top = logits.topk(4).values
    aimed = goal.rival is not None or goal.target is not None
    floor = (top[:, 2] + top[:, 3]) / 2 if aimed else top[:, 2]
    return margin(logits, goal) / (top[:, 0] - floor).clamp_min(1e-12)


def rounded_margin(logits: Tensor, goal: Goal) -> Tensor:
    """The margin, with a gradient that pushes on every class that stands in a target's way.

    The plain margin sees one such class at a time and zigzags between them. Without a target, a
    goal's `heat` lets several wrong classes race within one climb.
    """
    if goal.target is None and goal.heat is None:
        return margin(logits, goal)
    lead = goal.lead(logits.detach())
    heat = goal.heat
    if heat is None or goal.target is not None:
        heat = 0.25 * lead.abs() + 0.02 * logits.detach().std(1)
    weights = (goal.others(logits.detach()) / heat[:, None].clamp_min(1e-30)).softmax(1)
    soft = goal.sign * (goal.own(logits) - (weights * logits).sum(1))
    return lead + (soft - soft.detach())
