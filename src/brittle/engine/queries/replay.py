"""A replay that an outsider can afford: a few images, and the first queries of an attack."""

from contextlib import suppress

from brittle.attacks.asking.oracle import OutOfQueries
from brittle.engine.job import Clean, Job
from brittle.engine.queries.job import QueryJob
from brittle.engine.queries.sweep import QuerySweep, attempts_of
from brittle.engine.replay import Replay, crossings, machine, one_at_a_time, storable
from brittle.randomness import private_state

_ATTACKED, _MOST_QUERIES, _SHARE_OF_CAP = 2, 24, 1 / 8
# A label tells little, so where each image has few queries to spare, more images give theirs.
_MOST_IMAGES, _ENOUGH_LABELS, _FEWEST_QUERIES = 16, 128, 4
_MOST_HALVINGS = 11


def set_aside_for_replay(job: QueryJob) -> None:
    cost = max(min(_MOST_QUERIES, int(_SHARE_OF_CAP * job.cap)), min(_FEWEST_QUERIES, job.cap // 6))
    is_thin = job.gives_labels and cost < _MOST_QUERIES
    images = min(_MOST_IMAGES, _ENOUGH_LABELS // cost) if is_thin else _ATTACKED
    for position in job.samples.across_classes(images, job.config.seed):
        job.ledger.set_aside[position] = max(cost, job.verdict_cost)


def short_replay(job: Job) -> Replay:
    job = one_at_a_time(job)
    assert isinstance(job, QueryJob)
    positions, done = list(job.ledger.set_aside), Replay(hardware=machine(job), clean_leads=[])
    with private_state(job.config.seed, job.scorer.device):
        for number, position in enumerate(positions):
            _replay_one(job, position, positions[number - 1], number < _ATTACKED, done)
    return done


def _replay_one(job: QueryJob, position: int, other: int, attacks: bool, done: Replay) -> None:
    ledger, clean = job.ledger, job.clean([position])
    assert clean.purse
    clean.purse.ceiling.fill_(ledger.spent[position] + ledger.set_aside[position])
    done.clean_leads += storable(clean.rows.goal.lead(clean.logits))
    if job.gives_labels:
        room = int(clean.purse.ceiling - clean.purse.spent) // job.scorer.draws
        halvings = min(_MOST_HALVINGS, room // 2 if attacks else room)
        clean.purse.pay(clean.rows.image, halvings * job.scorer.draws)
        negative = job.threat.low + job.threat.high - clean.rows.origin
        end = negative if other == position else job.pixels([other])
        first = clean.logits.argmax(1)
        crossing = crossings(job, clean.rows.origin, end, first, halvings)
        done.crossings += [float(first), float(crossing)]
    if attacks and clean.eligible:
        _attack(job.on([position]), clean, done)
    used = int(clean.purse.spent) - ledger.spent[position]
    ledger.charge([position], used)
    ledger.set_aside[position] -= used


def _attack(job: QueryJob, clean: Clean, done: Replay) -> None:
    assert clean.purse
    attempts = sum(attempts_of(attack, job) for attack in job.attacks) + len(job.by_chance)
    verdicts = attempts * job.attempt_cost
    if clean.purse.spent + verdicts > clean.purse.ceiling:
        return
    for attack in job.attacks:
        with suppress(OutOfQueries):
            sweep = QuerySweep(job, attack, clean).over(job.budgets)
            done.distances += storable(sweep.best.distance)
            done.leads += storable(sweep.furthest)
