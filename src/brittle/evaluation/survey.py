"""The clean pass over a batch: predictions, goals and the shared first gradient."""

from dataclasses import dataclass, replace

from torch import Tensor

from brittle.attacks.oracle import Rows
from brittle.evaluation.verifier import DRAWS
from brittle.goals import Goal, log_odds
from brittle.models.classifier import Classifier
from brittle.rows import Rowwise


@dataclass
class Aim(Rowwise):
    """What the user asked for. Whatever is missing comes from the clean logits."""

    labels: Tensor | None = None
    targets: Tensor | None = None
    least_likely: bool = False
    reject: int | None = None

    def goal(self, logits: Tensor) -> Goal:
        logits = logits.detach().nan_to_num()
        label = logits.argmax(1) if self.labels is None else self.labels.to(logits.device)
        goal = Goal(label, reject=self.reject)
        if self.least_likely:
            return replace(goal, target=goal.others(-logits).argmax(1))
        return goal if self.targets is None else replace(goal, target=self.targets.to(label))


@dataclass
class Survey(Rowwise):
    rows: Rows
    logits: Tensor
    gradient: Tensor | None

    @property
    def answered(self) -> Tensor:
        return self.logits.isfinite().all(1)

    @property
    def eligible(self) -> Tensor:
        """Right when clean, and not of the target class: worth attacking."""
        goal = self.rows.goal
        right = self.answered & (self.logits.argmax(1) == goal.label)
        return right if goal.target is None else right & (goal.target != goal.label)

    def numbered(self) -> "Survey":
        """With its rows as images 0, 1, 2, …, as an oracle wants them."""
        return replace(self, rows=replace(self.rows, image=self.rows.slots()))


def survey(
    fast: Classifier, trusted: Classifier, x: Tensor, aim: Aim, seed: int, *, gradient: bool
) -> Survey:
    if trusted.draws > 1:
        logits, slope = replace(trusted, draws=DRAWS).logits(x), None
    elif not gradient or fast.repair == "estimate":
        logits, slope = fast.logits(x), None
    else:
        logits, slope = fast.run(x, lambda z, part: log_odds(z, aim[part].goal(z)))
    if fast is not trusted:
        # The tuned copy's word is good enough, except on a close call.
        first, second = logits.topk(2).values.unbind(1)
        close = ~(first - second > 20 * trusted.safety_margin(logits))
        if close.any():
            logits[close] = trusted.logits(x[close])
    return Survey(Rows.of(x, aim.goal(logits), seed), logits, slope)
