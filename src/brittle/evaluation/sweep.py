"""One attack over one batch of images and all budgets, with every claim verified."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from brittle.attacks import Attack, MinimalAttack
from brittle.attacks.oracle import Oracle, Rows
from brittle.evaluation.survey import Survey
from brittle.evaluation.verifier import Judgement, classes_by_row, judge
from brittle.models.classifier import Classifier
from brittle.results.schema import Example, Outcome
from brittle.threats import Threat

# When the verifier turns an example down, the attack runs again with these cushions.
_CUSHIONS = (0.7, 2.5)


@dataclass(frozen=True)
class Bench:
    """The model that judges, the one that attacks see, and the threat."""

    trusted: Classifier
    fast: Classifier
    threat: Threat
    source: Classifier | None = None  # another model, on which examples are crafted instead
    coarse: Classifier | None = None  # `fast` in a lower precision

    def oracle(self, clean: Survey) -> Oracle:
        if self.source:  # examples that only just fool one model seldom fool another
            return Oracle(self.source, self.threat, clean.rows, stops_early=False)
        known = clean.logits, clean.gradient
        return Oracle(self.fast, self.threat, clean.rows, clean=known, coarse=self.coarse)


class Closest:
    """Each image's closest verified example of one kind."""

    def __init__(self, images: Rows) -> None:
        self.x = images.origin.clone()
        self.distance = torch.full_like(images.eps, torch.inf)
        self.predicted = images.goal.label.clone()
        self.confidence = torch.zeros_like(images.eps)

    def offer(self, image: Tensor, x: Tensor, verdict: Judgement, counts: Tensor) -> None:
        wins = counts & (verdict.distance < self.distance[image])
        image, verdict = image[wins], verdict[wins]
        self.x[image], self.distance[image] = x[wins], verdict.distance
        self.predicted[image], self.confidence[image] = verdict.predicted, verdict.confidence.to(x)

    def examples(self) -> list[Example | None]:
        columns = (self.distance.tolist(), self.predicted.tolist(), self.confidence.tolist())
        return [
            Example(distance=d, predicted=p, confidence=c) if d < torch.inf else None
            for d, p, c in zip(*columns, strict=True)
        ]


class Sweep:
    def __init__(self, bench: Bench, attack: Attack, clean: Survey) -> None:
        """`clean` holds the images to attack, numbered from 0."""
        self.bench, self.attack, self.clean = bench, attack, clean
        self.best = Closest(clean.rows)
        self.errors = None if clean.rows.goal.target is None else Closest(clean.rows)
        self.undecided_from = torch.full_like(clean.rows.eps, torch.inf)
        self.furthest = torch.full_like(clean.rows.eps, -torch.inf)  # each image's best lead
        self.columns: list[Judgement] = []
        # The images that each kind of trouble has touched.
        self._trouble: dict[str, Tensor] = {}
        self._oracle = bench.oracle(clean)
        self._once_is_enough = isinstance(attack, MinimalAttack) and not attack.uses_budget

    def minimal(self) -> None:
        self._attempt(self.attack, self.clean.rows, limit=torch.inf)

    def worst_case(self, budgets: Sequence[float]) -> None:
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
            todo = everyone[(self.best.distance > eps) & (eps >= first)]
            self._attempt(scout or attack, todo.at(eps))
        # The full attack starts just under where the scout got through, and walks down for as
        # long as it wins. So each image pays for one failure, not for one at every budget.
        todo = everyone
        while scout and len(todo):
            below = torch.searchsorted(rising, self.best.distance[todo.image]) - 1
            todo = todo.at(rising[below])[below >= 0]
            self._attempt(attack, todo)
            todo = todo[self.best.distance[todo.image] <= todo.eps]

    def pointwise(self, budgets: Sequence[float]) -> None:
        for eps in budgets:
            self.columns.append(self.afresh(eps)[1])

    def afresh(self, eps: float) -> tuple[Tensor, Judgement]:
        """Attack every image at `eps`, whatever smaller budgets have done."""
        rows = self.clean.rows.at(eps)
        if eps == 0:
            shares = self.clean.logits.softmax(1).amax(1)
            yes = torch.ones_like(rows.eps, dtype=torch.bool)
            lead, label = rows.goal.lead(self.clean.logits), rows.goal.label
            return rows.origin, Judgement(yes, yes, ~yes, ~yes, rows.eps, label, shares, lead)
        if not self._once_is_enough:
            self._oracle.forget(rows.image)
        result = self._attempt(self.attack, rows)
        assert result is not None
        return result

    def outcomes(self) -> list[Outcome]:
        examples = self.best.examples()
        errors = self.errors.examples() if self.errors else [None] * len(examples)
        outcomes = [
            Outcome(example=example, error=error, undecided_from=eps if eps < torch.inf else None)
            for example, error, eps in zip(
                examples, errors, self.undecided_from.tolist(), strict=True
            )
        ]
        if self.columns:
            sizes = torch.stack([c.distance.nan_to_num(0, 0) for c in self.columns], 1).tolist()
            classes = classes_by_row(self.columns)
            for row, outcome in enumerate(outcomes):
                outcome.classes, outcome.sizes = classes[row], sizes[row]
        return outcomes

    def troubles(self) -> Counter[str]:
        """How many images each kind of trouble has touched."""
        stands = self.best.distance.isinf()
        marks = self._trouble | {
            "dead_gradient": stands & (self._oracle.steepest == 0),
            "fell_to_scores": self._oracle.fell_to_scores,
            "not_finite": self._oracle.not_finite > 0,
        }
        return Counter({kind: int(touched.sum()) for kind, touched in marks.items()})

    def _attempt(
        self, attack: Attack, rows: Rows, limit: float | None = None
    ) -> tuple[Tensor, Judgement] | None:
        """Attack and verify. With a `limit`, minimise, and accept any distance up to it."""
        if not len(rows):
            return None
        oracle = self._oracle
        asked, not_finite = oracle.asked[rows.image], oracle.not_finite[rows.image]
        x, verdict, refused = self._craft_and_judge(oracle, attack, rows, limit)
        for cushion in _CUSHIONS:
            if not refused.any():
                break
            oracle.forget(rows.image[refused])
            model = self.bench.trusted
            extra = cushion * (model.jitter + 1e-3 * model.scale)
            strict = Oracle(model, self.bench.threat, self.clean.rows, cushion=extra)
            again = refused.nonzero()[:, 0]
            x[again], retried, refused[again] = self._craft_and_judge(
                strict, attack, rows[again], limit
            )
            verdict[again] = retried
        self._mark("unconfirmed", rows.image[refused])
        self._mark("invalid", rows.image[~verdict.valid])
        # An attack that met mostly NaN has not shown that the image holds.
        silent = oracle.not_finite[rows.image] - not_finite + ~verdict.answered
        is_broken = verdict.success & (verdict.distance <= self.bench.threat.allowance(rows.eps))
        undecided = (2 * silent > oracle.asked[rows.image] - asked + 1) & ~is_broken
        since = rows.eps.clamp_min(torch.finfo(torch.float32).tiny).where(undecided, torch.inf)
        self.undecided_from.scatter_reduce_(0, rows.image, since, "amin")
        return x, verdict

    def _craft_and_judge(
        self, oracle: Oracle, attack: Attack, rows: Rows, limit: float | None
    ) -> tuple[Tensor, Judgement, Tensor]:
        """The points, their verdicts, and which of them the attack wrongly took for successes."""
        if limit is None:
            x = attack.craft(oracle, rows)
            rows = rows if attack.bounded else rows.at(torch.inf)
        else:
            assert isinstance(attack, MinimalAttack)
            attack.minimise(oracle, rows)
            rows = rows.at(limit)
            x = oracle.outcome(rows)
        verdict = self._verify(rows, x)
        if self.errors:
            # On the way to the target, the attack may have passed through a third class.
            distance = oracle.errors.distance[rows.image]
            nearer = distance < 0.9999 * self.errors.distance[rows.image]
            passed = rows[nearer & (distance <= self.bench.threat.allowance(rows.eps))]
            if len(passed):
                self._verify(passed, oracle.errors.x[passed.image])
        return x, verdict, oracle.broken(rows) & ~verdict.success

    def _verify(self, rows: Rows, x: Tensor) -> Judgement:
        verdict = judge(self.bench.trusted, self.bench.threat, rows, x)
        self.best.offer(rows.image, x, verdict, verdict.success)
        self.furthest[rows.image] = self.furthest[rows.image].fmax(verdict.lead.to(x.dtype))
        if self.errors:
            self.errors.offer(rows.image, x, verdict, verdict.error)
        return verdict

    def _mark(self, kind: str, images: Tensor) -> None:
        none = torch.zeros_like(self.undecided_from, dtype=torch.bool)
        self._trouble.setdefault(kind, none)[images] = True
