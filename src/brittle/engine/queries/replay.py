"""A replay that an outsider can afford: two images, and the first few queries of their attack."""

from contextlib import suppress

import torch
from torch import Tensor

from brittle.attacks.asking.oracle import OutOfQueries
from brittle.engine.job import Clean, Job
from brittle.engine.queries.job import QueryJob
from brittle.engine.queries.sweep import QuerySweep, attempts_of
from brittle.engine.replay import Replay, machine, one_at_a_time, storable
from brittle.randomness import private_state
from brittle.threats.norms.ball import bisect

_IMAGES, _MOST_QUERIES, _SHARE_OF_CAP = 2, 24, 1 / 8
_MOST_HALVINGS = 11


def set_aside_for_replay(job: QueryJob) -> None:
    cost = max(job.verdict_cost, min(_MOST_QUERIES, int(_SHARE_OF_CAP * job.cap)))
    for position in job.samples.across_classes(_IMAGES, job.config.seed):
        job.ledger.set_aside[position] = cost


def short_replay(job: Job) -> Replay:
    job = one_at_a_time(job)
    assert isinstance(job, QueryJob)
    ledger, positions = job.ledger, list(job.ledger.set_aside)
    with private_state(job.config.seed, job.scorer.device):
        clean = job.clean(positions)
        purse = clean.purse
        assert purse
        before = purse.spent - job.verdict_cost
        purse.ceiling.copy_(before + ledger.set_aside[positions[0]])
        leads = clean.rows.goal.lead(clean.logits)
        done = Replay(hardware=machine(job), clean_leads=storable(leads))
        if job.gives_labels:
            done.crossings = storable(_crossings(job, clean))
        used = (purse.spent - before).tolist()
        for row in clean.eligible.nonzero()[:, 0].tolist():
            alone = clean.only(torch.tensor([row]))
            _attack(job.on([positions[row]]), alone, done)
            assert alone.purse
            used[row] = int(alone.purse.spent - before[row])
    for position, count in zip(positions, used, strict=True):
        ledger.charge([position], count)
        ledger.set_aside[position] -= count
    return done


def _attack(job: QueryJob, clean: Clean, done: Replay) -> None:
    assert clean.purse
    verdicts = sum(attempts_of(attack, job) for attack in job.attacks) * job.attempt_cost
    if clean.purse.spent + verdicts > clean.purse.ceiling:
        return
    for attack in job.attacks:
        with suppress(OutOfQueries):
            sweep = QuerySweep(job, attack, clean).over(job.budgets)
            done.distances += storable(sweep.best.distance)
            done.leads += storable(sweep.furthest)


def _crossings(job: QueryJob, clean: Clean) -> Tensor:
    """How far each image keeps its class on the way to the other, or else to its negative."""
    assert clean.purse
    x, first = clean.rows.origin, clean.logits.argmax(1)
    ends = x.flip(0) if len(first.unique()) > 1 else job.threat.low + job.threat.high - x
    room = int((clean.purse.ceiling - clean.purse.spent).min())
    halvings = min(_MOST_HALVINGS, room // 2 // job.scorer.draws)
    clean.purse.pay(clean.rows.image, halvings * job.scorer.draws)

    def has_changed(share: Tensor) -> Tensor:
        return job.scorer.logits(x.lerp(ends, share[:, None])).argmax(1) != first

    return bisect(has_changed, torch.ones_like(x[:, 0]), halvings)[0]
