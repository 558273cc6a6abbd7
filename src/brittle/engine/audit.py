"""A second opinion on `auto`: other means on its first few survivors, and on all if they break one.

The sample is the first survivors in the order of work, so no batch, worker or stop changes it.
"""

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import ceil

import torch
from torch import Tensor

from brittle.attacks import Attack, Auto, MinimalAttack
from brittle.attacks.auto import SLIGHT
from brittle.attacks.auto.audit import Means, all_means
from brittle.attacks.auto.dash import negligible_distance
from brittle.attacks.surviving import Surviving
from brittle.engine.job import Clean, Job
from brittle.engine.journal import Journal, Part
from brittle.engine.sweep import Sweep
from brittle.errors import listing
from brittle.models.guide import Estimate
from brittle.models.scorer import Batches
from brittle.randomness import private_state
from brittle.runs.curves import Tally, at_most, largest_below
from brittle.runs.schema import Audit, Example, Finding, ImageRecord, Outcome
from brittle.threats import Ball

# Writes files for attacked images, from their positions, records and best examples.
Save = Callable[[Job, Clean, list[int], list[ImageRecord], Tensor], None]

_FULL_STRENGTH = [form(effort) for form in (Auto, Surviving) for effort in ("standard", "thorough")]
_SAMPLE, _PARTICULAR_SAMPLE = 8, 24
# At a budget, few of a misled run's survivors may be in reach. An inner guide's try is cheap.
_INNER_SAMPLE = 100
# Without a budget, an image has survived what lies this share under its distance.
_SHORTCUT = 0.1
_LUCK = 0.02  # the share of survivors that one more try can break on a sound model
_FEWEST_FOR_LUCK = 10  # survivors; of fewer, even one is too large a share


@dataclass(frozen=True)
class Auditor:
    job: Job
    journal: Journal
    save: Save | None
    attack: int  # the place of `auto` among the job's

    @classmethod
    def of(cls, job: Job, journal: Journal, save: Save | None) -> Auditor | None:
        """Only a full `auto` claims a strength to check. Without gradients, it has a finding."""
        has_gradient = job.guide.has_gradient and not isinstance(job.guide, Estimate)
        for place, attack in enumerate(job.attacks):
            if attack in _FULL_STRENGTH and has_gradient:
                return cls(job, journal, save, place) if job.budgets != [0] else None
        return None

    def review(self, parts: list[Part]) -> tuple[list[Part], Audit, list[Means]]:
        """The parts with what was found, its account, and the means that got through."""
        if not any(self._survivors(parts)):
            return parts, Audit(checked=0, fell=0), []
        checked, fallen, adopted = set[int](), set[int](), []
        with private_state(self.job.config.seed, self.job.scorer.device):
            for means in all_means(self.job.guide, self.job.look_inside()):
                sample = self._sample(parts, means)
                checked |= sample.keys()
                if broken := self._broken_by(means, {i: sample[i] for i in sample.keys() - fallen}):
                    fallen |= broken
                    # One image may be luck, which is no reason for more than the same again.
                    is_luck = len(broken) == 1 and not means.is_inner
                    adopted.append(means._replace(follow_up=None) if is_luck else means)
        names = list(dict.fromkeys(means.name for means in adopted))
        audit = Audit(checked=len(checked), fell=len(fallen), means=names)
        if not adopted:
            return parts, audit, []
        self.job.reporter.say(
            f"A second opinion got through, so all survivors get {listing(names)}."
        )
        amended = [self._amended(part, adopted) for part in parts]
        self._count_losses(audit, parts, amended)
        return amended, audit, adopted

    def _sample(self, parts: Sequence[Part], means: Means) -> dict[int, float]:
        ball, least = self.job.threat, 0.0
        if self.job.budgets is None and isinstance(ball, Ball) and not means.is_inner:
            least = SLIGHT * negligible_distance(ball, self.job.sample.shape[1])
        size = _PARTICULAR_SAMPLE if means.is_particular else _SAMPLE
        if means.is_inner and self.job.budgets is not None:
            size = _INNER_SAMPLE
        return dict(islice(self._survivors(parts, least), size))

    def _count_losses(self, audit: Audit, parts: Sequence[Part], amended: Sequence[Part]) -> None:
        survived = dict(self._survivors(parts))
        before, after = dict(self._distances(parts)), dict(self._distances(amended))
        audit.survivors = len(survived)
        audit.fell_in_all = sum(after[i] <= at_most(eps) for i, eps in survived.items())
        old, new = sorted(before.values()), sorted(after.values())
        budgets = [at_most(eps) for eps in self.job.budgets or new]
        audit.most_at_one_budget = max(bisect(new, eps) - bisect(old, eps) for eps in budgets)

    def _survivors(self, parts: Sequence[Part], least: float = 0) -> Iterator[tuple[int, float]]:
        """Of those farther than `least`, the position and the largest budget survived."""
        for position, distance in self._distances(parts):
            if distance > least and (eps := self._survived(distance)):
                yield position, eps

    def _distances(self, parts: Sequence[Part]) -> Iterator[tuple[int, float]]:
        """Of the attacked images, each after its position."""
        for part in parts:
            for position, image in zip(part.positions, part.images, strict=True):
                if image.is_eligible:
                    yield position, self._distance(image)

    def _distance(self, image: ImageRecord) -> float:
        return Tally([image], self.job.settings).distance(image)

    def _survived(self, distance: float) -> float:
        job, values = self.job, self.job.sample.shape[1]
        assert isinstance(job.threat, Ball)
        if job.budgets is not None:
            return largest_below(job.budgets, distance)
        closer = min((1 - _SHORTCUT) * distance, job.threat.diameter(values))
        return float(closer // 1) if job.threat.order == 0 else closer

    def _broken_by(self, means: Means, standing: dict[int, float]) -> set[int]:
        def try_on(positions: list[int]) -> list[int]:
            sweep = sweep_by(self.job, means, means.probe, self.job.clean(positions))
            eps = sweep.clean.rows.eps.new_tensor([standing[i] for i in positions])
            found = sweep.at(eps).best.distance.isfinite().tolist()
            return [i for i, is_found in zip(positions, found, strict=True) if is_found]

        return {
            i for some in Batches(self.job.at_once).over(sorted(standing), try_on) for i in some
        }

    def _amended(self, part: Part, adopted: list[Means]) -> Part:
        """It is stored beside the part itself, from which a later stop takes its own sample."""
        job, opinions = self.job, [f"{means.name} {len(means.attacks)}" for means in adopted]
        fresh = part.model_copy(update={"opinions": opinions}, deep=True)
        if stored := self.journal.amendment(fresh):
            return stored
        examples = self.journal.read_examples(part) if job.config.keep_examples else None
        with private_state(hash((job.config.seed, part.start)), job.scorer.device):
            for means in adopted:
                for attack in means.attacks:
                    self._attack_survivors(fresh, examples, means, attack)
        if examples is not None:
            self.journal.write_examples(fresh, examples)
        self.journal.write_amendment(fresh)
        return fresh

    def _attack_survivors(
        self, part: Part, examples: Tensor | None, means: Means, attack: Attack
    ) -> None:
        if not (standing := dict(self._survivors([part]))):
            return
        positions = list(standing)
        places = [place for place, position in enumerate(part.positions) if position in standing]
        sweep = sweep_by(self.job, means, attack, self.job.clean(positions))
        job, clean = sweep.job, sweep.clean
        if job.budgets is None and isinstance(attack, MinimalAttack):
            sweep.over(None)
        else:
            sweep.walk_down(clean.rows.eps.new_tensor([*standing.values()]), self._survived)
        closer = []
        for row, (place, outcome) in enumerate(zip(places, sweep.outcomes(), strict=True)):
            image = part.images[place]
            if outcome.example and outcome.example.distance < self._distance(image):
                closer.append(row)
            _merge(image.outcomes[self.attack], outcome, job.budgets or [])
        x = job.threat.render(clean.rows.origin, sweep.best.x)[closer]
        if closer and examples is not None:
            examples[[places[row] for row in closer]] = x.cpu().view(-1, *job.scorer.shape)
        if closer and self.save:
            images = [part.images[places[row]] for row in closer]
            chosen = clean.only(torch.tensor(closer, device=x.device))
            self.save(job, chosen, [positions[row] for row in closer], images, x)


def sweep_by(job: Job, means: Means, attack: Attack, clean: Clean) -> Sweep:
    """One of the attacks of `means`, on the images as its guide sees them."""
    if means.guide is not job.guide:
        job = replace(job, guide=means.guide, own_guide=means.guide, coarse=None)
        clean = Clean(clean.rows, means.guide.logits(clean.rows.origin), None)
    return Sweep(job, attack, clean)


def _merge(known: Outcome, new: Outcome, budgets: Sequence[float]) -> None:
    def closest(*examples: Example | None) -> Example | None:
        return min(filter(None, examples), key=lambda example: example.distance, default=None)

    if known.classes and known.sizes and new.example:  # pointwise: it holds for larger budgets too
        for column, eps in enumerate(budgets):
            was_broken = known.example and known.example.distance <= at_most(eps)
            if new.example.distance <= at_most(eps) and not was_broken:
                known.classes[column] = new.example.predicted
                known.sizes[column] = new.example.distance
    known.example = closest(known.example, new.example)
    known.error = closest(known.error, new.error)


def about_audit(audit: Audit) -> Iterator[Finding]:
    """One image may fall by luck to any further try. More show that the race was misled."""
    if not audit.fell:
        return
    message = (
        f"A second opinion broke {audit.fell} of {audit.checked} images that it checked, by "
        f"{listing(audit.means)}. That was then used on every image that had held, and broke "
        f"{audit.fell_in_all:,} of {audit.survivors:,}."
    )
    by_luck = min(ceil(_LUCK * audit.survivors), audit.survivors // _FEWEST_FOR_LUCK)
    if audit.most_at_one_budget <= by_luck:
        advice = "They are counted. That few can fall to any further try, also on a sound model."
        yield Finding(code="near-miss", message=message, advice=advice, blocks_gate=False)
    else:
        advice = (
            "They are counted, but the model misleads ordinary attacks, so one built for it may "
            "break more. Take the robust accuracy as optimistic."
        )
        yield Finding(code="second-opinion", message=message, advice=advice)
