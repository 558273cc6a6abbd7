"""A sweep that shares each image's queries among its attacks and budgets."""

from collections.abc import Sequence

from torch import Tensor

from brittle.attacks import Attack, MinimalAttack, Rows
from brittle.engine.job import Clean, Job
from brittle.engine.queries.job import QueryJob
from brittle.engine.sweep import Sweep
from brittle.engine.verifier import Judgement


def attempts_of(attack: Attack, job: Job) -> int:
    """The most verdicts that one image is given."""
    is_single = isinstance(attack, MinimalAttack) and not job.config.pointwise
    return 1 if job.budgets is None or is_single else sum(eps > 0 for eps in job.budgets)


class QuerySweep(Sweep):
    cushions = ()  # the search is on the judge itself, and has nothing left for another go

    def __init__(self, job: Job, attack: Attack, clean: Clean) -> None:
        super().__init__(job, attack, clean)
        assert isinstance(job, QueryJob) and clean.purse
        self._purse, self._costs = clean.purse, job
        if attack.needs_gradient and job.sources:
            self._oracle = job.transfer_oracle(clean)
        self._attempts = attempts_of(attack, job)
        later: Sequence[Attack] = job.attacks[job.attacks.index(attack) + 1 :]
        verdicts = self._attempts + sum(attempts_of(other, job) for other in later)
        verdicts += len(job.by_chance) * (attack is job.attacks[0])
        spare = self._purse.ceiling - self._purse.spent - verdicts * job.attempt_cost
        self._spare = spare.clamp_min(0) // (1 + len(later))  # for this attack's searches

    def _attempt(
        self, attack: Attack, rows: Rows, limit: float | None = None
    ) -> tuple[Tensor, Judgement]:
        if attack is not self.attack:  # what chance does, which costs only its verdict
            return super()._attempt(attack, rows, limit)
        share = self._spare if self._once_is_enough else self._spare // max(1, self._attempts)
        self._purse.limit.copy_(self._purse.spent + share)
        self._spare, self._attempts = self._spare - share, self._attempts - 1
        return super()._attempt(attack, rows, limit)

    def _verify(self, rows: Rows, x: Tensor) -> Judgement:
        self._purse.pay(rows.image, self._costs.verdict_cost)
        judged = super()._verify(rows, x)
        self._purse.note(rows.image, self.best.distance[rows.image])
        return judged
