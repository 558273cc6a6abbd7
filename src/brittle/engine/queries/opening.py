"""From a job to one under a cap: its attack, its guide, and where its searches may start."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor

from brittle.attacks import Attack, Auto
from brittle.attacks.asking import Asking
from brittle.attacks.photo import AskingOnPhoto, AutoOnPhoto
from brittle.attacks.surviving import Surviving
from brittle.engine.job import Job
from brittle.engine.queries.job import QueryJob
from brittle.engine.queries.ledger import Ledger
from brittle.engine.queries.replay import set_aside_for_replay
from brittle.engine.queries.stand_in import are_photographs, fit_stand_in
from brittle.engine.queries.sweep import attempts_of
from brittle.errors import BrittleError, listing
from brittle.models.guide import Guide
from brittle.models.preflight import Trial
from brittle.models.scorer import Batches, Meter
from brittle.paths import without_paths
from brittle.threats import Threat

_SURVEYED = 128  # images whose answers are fetched ahead
_TRIES_FOR_A_TARGET = 3
_WORTH_A_TEST_OF_CHANCE = 200  # queries; the test takes about twenty, all on one image


def by_queries(attacks: Sequence[Attack], threat: Threat) -> list[Attack]:
    def counterpart(attack: Attack) -> Attack:
        if not isinstance(attack, Auto | Surviving):
            return attack
        if threat.name in ("l1", "l0"):
            raise BrittleError("A model that is only asked is searched in --norm linf or l2.")
        return AskingOnPhoto(attack.seed) if isinstance(attack, AutoOnPhoto) else Asking()

    chosen = [*map(counterpart, attacks)]
    return [attack for place, attack in enumerate(chosen) if attack not in chosen[:place]]


def cap_line(cap: int, images: int) -> str:
    return (
        f"The model will only be asked: at most {cap:,} queries for each image, so "
        f"{cap * images:,} in all. --queries sets that."
    )


def paid_from(ledger: Ledger, trial: Trial) -> Trial:
    is_frugal = ledger.cap < _WORTH_A_TEST_OF_CHANCE
    return replace(
        trial, needs_guide=False, is_frugal=is_frugal, meter=Meter(till=ledger.charge_nearest)
    )


def under_cap(job: Job, ledger: Ledger) -> QueryJob:
    judge = Guide.asking(job.scorer)
    settled: dict[str, Any] = {item.name: getattr(job, item.name) for item in fields(job)} | {
        "attacks": by_queries(job.attacks, job.threat),
        "guide": judge,
        "own_guide": judge,
        "crafting_guide": job.crafting_guide if job.sources else judge,
        "normalisation": None,  # a test of it would take queries
    }
    return QueryJob(**settled, ledger=ledger)


def prepared(job: QueryJob) -> QueryJob:
    """This is what first costs queries after the preflight."""
    if job.gives_labels and job.given.target_name and job.given.targets is None:
        raise BrittleError("Labels alone show no least likely class. Give --target a class.")
    searches = job.budgets != [0] and any(isinstance(each, Asking) for each in job.attacks)
    positions = _to_survey(job) if searches else []
    job.ledger.charge(positions, job.scorer.draws)
    set_aside_for_replay(job)
    job.require_enough(sum(attempts_of(attack, job) for attack in job.attacks))
    if not searches:
        return job

    def answer(some: list[int]) -> Tensor:
        return job.scorer.logits(job.pixels(some)).nan_to_num().argmax(1)

    answers = torch.cat(Batches(job.scorer.batches.size).over(positions, answer))
    exemplars: dict[int, int] = {}
    for position, name in zip(positions, answers.tolist(), strict=True):
        exemplars.setdefault(name, position)
    job = replace(job, exemplars=exemplars, notes=[*job.notes, *_about_targets(job, exemplars)])
    if job.sources or not are_photographs(job.scorer.shape):
        return job
    try:
        guide, words = fit_stand_in(job, positions, answers)
        note = f"The search was guided by {words}."
        job = replace(job, crafting_guide=guide)
    except BrittleError as error:
        note = f"The search had no guide, and so is weaker: {without_paths(str(error))}"
    job.reporter.say(note)
    return replace(job, notes=[*job.notes, note])


def _about_targets(job: Job, exemplars: Collection[int]) -> Iterator[str]:
    targets = [] if job.given.targets is None else job.given.targets.unique().tolist()
    unseen = [job.classes.short_names[target] for target in targets if target not in exemplars]
    if unseen and job.gives_labels:
        yield (
            f"The model calls none of these images {listing(unseen)}, so the search may have had "
            "nowhere to start. Add such an image to the data."
        )


def _to_survey(job: Job) -> list[int]:
    """The first in the order of work, and some of each class that is a target."""
    positions, (labels, targets) = job.order[:_SURVEYED], (job.given.labels, job.given.targets)
    if labels is not None and targets is not None:
        for target in targets.unique():
            positions += (labels == target).nonzero()[:_TRIES_FOR_A_TARGET, 0].tolist()
    return list(dict.fromkeys(positions))
