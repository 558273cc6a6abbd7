"""One attack over one batch of images and all budgets, with every claim verified."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from brittle import plugins
from brittle.attacks import Attack, MinimalAttack, Noise
from brittle.attacks.best import Best
from brittle.attacks.oracle import Oracle, Rows, Tried
from brittle.engine.faults import Faults
from brittle.engine.job import Clean, Job
from brittle.engine.verifier import Judgement, verify
from brittle.errors import BrittleError
from brittle.runs.curves import largest_below
from brittle.runs.schema import Example, Outcome


class Verified(Best):
    """Each image's closest example of one kind that the verifier has passed."""

    def __init__(self, unchanged: Tensor, keeps_parameters: bool = False) -> None:
        super().__init__(unchanged)
        self._keeps_parameters = keeps_parameters
        self.predicted = torch.zeros_like(self.distance, dtype=torch.long)
        self.confidence = torch.zeros_like(self.distance)

    def add(self, image: Tensor, x: Tensor, judged: Judgement, counts: Tensor) -> None:
        """At most one row for each image."""
        wins = self.offer(image, x, judged.distance.where(counts, torch.inf))
        self.predicted[image[wins]] = judged.predicted[wins]
        self.confidence[image[wins]] = judged.confidence[wins].to(x)

    def examples(self) -> list[Example | None]:
        columns = (self.distance.tolist(), self.predicted.tolist(), self.confidence.tolist())
        points = self.x.tolist() if self._keeps_parameters else [None] * len(self.x)
        return [
            Example(distance=d, predicted=p, confidence=c, parameters=x) if d < torch.inf else None
            for d, p, c, x in zip(*columns, points, strict=True)
        ]


class Sweep:
    # When the verifier turns an example down, the attack runs again with these.
    cushions: Sequence[float] = (0.7, 2.5)

    def __init__(self, job: Job, attack: Attack, clean: Clean) -> None:
        """`clean` holds the images to attack, numbered from 0."""
        self.job, self.attack, self.clean = job, attack, clean
        self.unchanged = job.threat.unchanged(clean.rows.origin)
        self.best = Verified(self.unchanged, job.threat.has_few_parameters)
        self.errors = None if clean.rows.goal.target is None else Verified(self.unchanged)
        self.undecided_from = torch.full_like(clean.rows.eps, torch.inf)
        self.furthest = torch.full_like(clean.rows.eps, -torch.inf)  # each image's best lead
        self.columns: list[Judgement] = []
        self.by_chance: list[Judgement] = []
        self._unconfirmed = torch.zeros_like(clean.rows.eps, dtype=torch.bool)
        self._invalid = self._unconfirmed.clone()
        self.faults = Faults()
        self._oracle = job.oracle(clean)
        self._once_is_enough = isinstance(attack, MinimalAttack) and not attack.uses_budget

    def over(self, budgets: Sequence[float] | None) -> Sweep:
        """Without budgets, look for each image's smallest change."""
        if self.attack is self.job.attacks[0]:
            self._leave_to_chance()
        if budgets is None:
            self._attempt(self.attack, self.clean.rows, limit=torch.inf)
        elif self.job.config.pointwise or not self.attack.bounded:
            self.columns = [self.afresh(eps)[1] for eps in budgets]
        else:
            self._worst_case(budgets)
        return self

    def _leave_to_chance(self) -> None:
        for eps in self.job.by_chance:
            _, judged = self._attempt(Noise(), self.clean.rows.at(eps))
            self.by_chance.append(judged)
            self._oracle.tried.append(
                Tried(float(judged.distance.max()), judged.lead, judged.success)
            )

    def _worst_case(self, budgets: Sequence[float]) -> None:
        attack, everyone = self.attack, self.clean.rows
        rising = everyone.eps.new_tensor([eps for eps in budgets if eps > 0])
        if not len(rising):
            return
        if self._once_is_enough:
            self._attempt(attack, everyone.at(rising[0]), limit=budgets[-1])
            return
        scout = attack.scout if len(rising) > 1 else None
        # A scout need not try budgets that look far too small: the walk down covers them.
        first = 0.7 * self._oracle.linear_distance(everyone) if scout else 0.0
        for eps in rising:
            if todo := everyone[(self.best.distance > eps) & (eps >= first)]:
                self._attempt(scout or attack, todo.at(eps))
        # The full attack starts just under where the scout got through, and walks down for as
        # long as it wins. So each image pays for one failure, not for one at every budget.
        if scout:
            below = partial(largest_below, budgets)
            self.walk_down(rising.new_tensor([*map(below, self.best.distance.tolist())]), below)

    def at(self, eps: Tensor) -> Sweep:
        """Attack each image once, at a budget of its own."""
        self._attempt(self.attack, self.clean.rows.at(eps))
        return self

    def walk_down(self, eps: Tensor, below: Callable[[float], float]) -> None:
        """From each image's own budget, on to that `below` each success, until it fails."""
        todo = self.clean.rows.at(eps)
        while len(todo := todo[todo.eps > 0]):
            self._attempt(self.attack, todo)
            todo = todo[self.best.distance[todo.image] <= todo.eps]
            todo = todo.at(eps.new_tensor([*map(below, self.best.distance[todo.image].tolist())]))

    def afresh(self, eps: float) -> tuple[Tensor, Judgement]:
        """Attack every image at `eps`, whatever smaller budgets have done."""
        rows = self.clean.rows.at(eps)
        if eps == 0:
            return self.unchanged, Judgement.of_clean(rows, self.clean.logits)
        if not self._once_is_enough:
            self._oracle.forget(rows.image)
        return self._attempt(self.attack, rows)

    def outcomes(self) -> list[Outcome]:
        examples = self.best.examples()
        errors = self.errors.examples() if self.errors else [None] * len(examples)
        undecided = self.undecided_from.tolist()
        outcomes = [
            Outcome(example=example, error=error, undecided_from=eps if eps < torch.inf else None)
            for example, error, eps in zip(examples, errors, undecided, strict=True)
        ]
        if self.columns:
            sizes = torch.stack([c.distance.nan_to_num(0, 0) for c in self.columns], 1).tolist()
            for outcome, classes, reached in zip(
                outcomes, _classes(self.columns), sizes, strict=True
            ):
                outcome.classes, outcome.sizes = classes, reached
        if self.by_chance:
            for outcome, classes in zip(outcomes, _classes(self.by_chance), strict=True):
                outcome.by_chance = classes
        return outcomes

    def troubles(self) -> Counter[str]:
        """How many images each kind of trouble has touched."""
        stands = self.best.distance.isinf()
        marks = {
            "unconfirmed": self._unconfirmed,
            "invalid": self._invalid,
            "dead_gradient": stands & (self._oracle.steepest == 0),
            "fell_to_scores": self._oracle.fell_to_scores,
            "not_finite": self._oracle.not_finite > 0,
        }
        if plugins.is_own(self.attack):
            logits = self.clean.logits
            start = self.clean.rows.goal.lead(logits) - self.job.scorer.margin(logits)
            marks["retreated"] = self.furthest.isfinite() & (self.furthest < start)
        return Counter({kind: int(touched.sum()) for kind, touched in marks.items()})

    def _attempt(
        self, attack: Attack, rows: Rows, limit: float | None = None
    ) -> tuple[Tensor, Judgement]:
        """Attack and verify. With a `limit`, minimise, and accept any distance up to it."""
        oracle = self._oracle
        asked_before, silent_before = oracle.asked[rows.image], oracle.not_finite[rows.image]
        x, judged, refused = self._craft_and_verify(oracle, attack, rows, limit)
        for cushion in self.cushions:
            if not refused.any():
                break
            oracle.forget(rows.image[refused])
            guide = self.job.own_guide
            extra = cushion * (guide.jitter + 1e-3 * guide.scale)
            strict = Oracle(
                guide, self.job.threat, self.clean.rows, cushion=extra, budgets=self.job.budgets
            )
            again = refused.nonzero()[:, 0]
            retried = self._craft_and_verify(strict, attack, rows[again], limit)
            x[again], judged[again], refused[again] = retried
        self._unconfirmed[rows.image[refused]] = True
        self._invalid[rows.image[~judged.valid]] = True
        # An attack that met mostly NaN has not shown that the image holds.
        asked = oracle.asked[rows.image] - asked_before + 1
        silent = oracle.not_finite[rows.image] - silent_before + ~judged.answered
        is_broken = judged.success & (judged.distance <= self.job.threat.allowance(rows.eps))
        undecided = (silent > asked / 2) & ~is_broken
        since = rows.eps.clamp_min(torch.finfo(torch.float32).tiny).where(undecided, torch.inf)
        self.undecided_from.scatter_reduce_(0, rows.image, since, "amin")
        return x, judged

    def _craft_and_verify(
        self, oracle: Oracle[Any], attack: Attack, rows: Rows, limit: float | None
    ) -> tuple[Tensor, Judgement, Tensor]:
        """The points, their verdicts, and which of them the attack wrongly took for successes."""
        copies = rows[rows.slots()]  # an attack may write into what it is given
        if limit is None:
            x = attack.craft(oracle, copies)
            rows = rows if attack.bounded else rows.at(torch.inf)
        else:
            assert isinstance(attack, MinimalAttack)
            attack.minimise(oracle, copies)
            rows = rows.at(limit)
            x = oracle.outcome(rows)
        shape = [len(rows), self.unchanged.shape[1]]
        if not isinstance(x, Tensor) or list(x.shape) != shape:
            raise BrittleError(f"{attack.label} has to return the threat's parameters, {shape}.")
        judged = self._verify(rows, x) if limit is None else self._verify_found(oracle, rows, x)
        if self.errors:
            # On the way to the target, the attack may have passed through a third class.
            distance = oracle.errors.distance[rows.image]
            nearer = distance < 0.9999 * self.errors.distance[rows.image]
            passed = rows[nearer & (distance <= self.job.threat.allowance(rows.eps))]
            if len(passed):
                self._verify(passed, oracle.errors.x[passed.image])
        return x, judged, oracle.broken(rows) & ~judged.success

    def _verify(self, rows: Rows, x: Tensor) -> Judgement:
        judged = verify(self.job.scorer, self.job.threat, rows, x)
        if not judged.valid.all():
            self.faults = Faults.worst([self.faults, Faults.of(self.job.threat, rows, x)])
        self.best.add(rows.image, x, judged, judged.success)
        self.furthest[rows.image] = self.furthest[rows.image].fmax(judged.lead.to(x.dtype))
        if self.errors:
            self.errors.add(rows.image, x, judged, judged.error)
        return judged

    def _verify_found(self, oracle: Oracle[Any], rows: Rows, x: Tensor) -> Judgement:
        """Where a search has found nothing, the image is unchanged and its verdict known."""
        if (found := oracle.broken(rows)).all():
            return self._verify(rows, x)
        judged = Judgement.of_clean(rows, self.clean.logits[rows.image])[rows.slots()]
        if found.any():
            judged[found] = self._verify(rows[found], x[found])
        return judged


def _classes(columns: Sequence[Judgement]) -> list[list[int | None]]:
    """Each image's class in each column, or None for NaN."""
    table = torch.stack([column.predicted.where(column.answered, -1) for column in columns], 1)
    return [[index if index >= 0 else None for index in row] for row in table.tolist()]
