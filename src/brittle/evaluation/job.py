"""An evaluation with every choice made, and the work on one batch of it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import BaseModel
from torch import Tensor

from brittle.attacks import Attack
from brittle.budgets import doubling_grid
from brittle.errors import BrittleError
from brittle.evaluation.pngs import save_examples
from brittle.evaluation.provenance import Cost
from brittle.evaluation.subject import Subject
from brittle.evaluation.survey import Aim, Survey, survey
from brittle.evaluation.sweep import Bench, Sweep
from brittle.models.classifier import NO_ROOM, is_out_of_memory
from brittle.models.model import Model
from brittle.randomness import private_state
from brittle.results.curves import Tally
from brittle.results.schema import ImageRecord, Settings


class Part(BaseModel):
    """The finished work on consecutive images."""

    images: list[ImageRecord]
    troubles: dict[str, int]
    cost: Cost


@dataclass(frozen=True)
class Job:
    subject: Subject
    bench: Bench
    attacks: list[Attack]
    aim: Aim
    settings: Settings
    source: Model | None = None

    def survey(self, positions: Sequence[int], *, gradient: bool) -> Survey:
        aim = self.aim[torch.tensor(positions)]
        x = self.subject.pixels(positions)
        gradient &= self.bench.source is None
        return survey(
            self.bench.fast, self.bench.trusted, x, aim, self.settings.seed, gradient=gradient
        )

    def sweep(self, attack: Attack, clean: Survey, budgets: Sequence[float] | None) -> Sweep:
        sweep = Sweep(self.bench, attack, clean)
        if budgets is None:
            sweep.minimal()
        elif self.settings.pointwise or not attack.bounded:
            sweep.pointwise(budgets)
        else:
            sweep.worst_case(budgets)
        return sweep

    def as_memory_allows(self, batch: range, work: Callable[[range], None]) -> None:
        """An attack's own tensors can run out of memory too. Then it gets fewer images at once."""
        meter = self.bench.trusted.meter
        while batch:
            piece = batch[: meter.most_at_once]
            try:
                work(piece)
                batch = batch[len(piece) :]
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(piece) > 1:
                    meter.most_at_once = math.ceil(len(piece) / 2)
                elif meter.batch_size == 1:
                    raise BrittleError(NO_ROOM) from error
                meter.batch_size = min(math.ceil(meter.batch_size / 2), len(piece))

    def work_on(self, positions: range, folder: Path) -> tuple[Part, Tensor]:
        """The records, and each image's closest example or else the image itself."""
        began, budgets = Cost.since(self.subject), self.settings.eps
        # A random model then draws the same numbers whichever worker has the batch, and when.
        with private_state(hash((self.settings.seed, positions.start)), self.bench.trusted.device):
            wanted = any(attack.opens_with_gradient for attack in self.attacks)
            clean = self.survey(positions, gradient=wanted and budgets != [0])
            records = clean_records(self.subject, positions, clean)
            examples, troubles = clean.rows.origin.clone(), Counter[str]()
            places = clean.eligible.nonzero()[:, 0]
            if len(places):
                chosen, attacked = clean[places].numbered(), [records[i] for i in places.tolist()]
                examples[places], troubles = self._attack(chosen, attacked)
                if self.settings.save_images:
                    numbers = [positions[i] for i in places.tolist()]
                    save_examples(self, chosen, examples[places], attacked, numbers, folder)
        part = Part(images=records, troubles=troubles, cost=Cost.since(self.subject) - began)
        return part, examples.view(-1, *self.bench.trusted.shape)

    def _attack(self, clean: Survey, records: list[ImageRecord]) -> tuple[Tensor, Counter[str]]:
        closest, distance = clean.rows.origin, clean.rows.eps + torch.inf
        troubles, counted = Counter[str](), Tally(records, self.settings).attacks
        for number, attack in enumerate(self.attacks):
            sweep = self.sweep(attack, clean, self.settings.eps)
            for record, outcome in zip(records, sweep.outcomes(), strict=True):
                record.outcomes.append(outcome)
            troubles |= sweep.troubles()
            if number in counted:
                closest = torch.where(
                    (sweep.best.distance < distance)[:, None], sweep.best.x, closest
                )
                distance = distance.minimum(sweep.best.distance)
        return closest, troubles


def clean_records(subject: Subject, positions: Sequence[int], clean: Survey) -> list[ImageRecord]:
    goal = clean.rows.goal
    confidence, predicted = clean.logits.softmax(1).amax(1), clean.logits.argmax(1)
    targets = [None] * len(positions) if goal.target is None else goal.target.tolist()
    columns = (
        goal.label.tolist(),
        predicted.tolist(),
        confidence.tolist(),
        clean.answered.tolist(),
    )
    return [
        ImageRecord(
            name=subject.samples.items[position].name,
            digest=subject.samples.items[position].digest,
            label=label,
            predicted=guess if answered else None,
            confidence=share if answered else None,
            target=target,
        )
        for position, target, label, guess, share, answered in zip(
            positions, targets, *columns, strict=True
        )
    ]


def suitable_budgets(job: Job) -> list[float]:
    """A grid around the distance at which a seeded sample would break if the model were linear."""
    threat, settings = job.bench.threat, job.settings
    clean = job.survey(job.subject.samples.across_classes(8, settings.seed), gradient=True)
    linear = job.bench.oracle(clean).linear_distance(clean.rows)
    ceiling = threat.diameter(clean.rows.origin.shape[1]) * 0.51
    typical = float(linear.median().clamp(ceiling * 1e-6, ceiling))
    return doubling_grid(max(typical, threat.order == 0), settings.norm, settings.bounds, ceiling)
