"""What a report shows beside the verdicts: the noise control, and pictures at every budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from brittle.attacks import Attack, Noise
from brittle.evaluation.job import Job
from brittle.evaluation.survey import Survey
from brittle.evaluation.sweep import Sweep
from brittle.evaluation.verifier import Judgement, judge
from brittle.results.curves import Tally, at_most
from brittle.results.schema import AttackInfo, ImageRecord, Picture, Series, Settings
from brittle.results.store import Pixels, write_gallery
from brittle.threats import Threat

MOST_PICTURED_BUDGETS = 15

Shown = tuple[Picture, tuple[Pixels, Pixels]]


def thinned(budgets: Sequence[float]) -> list[float]:
    count = min(len(budgets), MOST_PICTURED_BUDGETS)
    return [budgets[round(i)] for i in torch.linspace(0, len(budgets) - 1, count).tolist()]


@dataclass(frozen=True)
class Control:
    """What random noise does to a sample of a run's images."""

    records: dict[int, ImageRecord]  # by position in the run
    settings: Settings

    def on(self, positions: Sequence[int]) -> "Control":
        return Control({i: self.records[i] for i in positions}, self.settings)

    def series(self) -> Series:
        return Tally(list(self.records.values()), self.settings).series(self.settings.eps or [])


def noise_control(
    job: Job, records: Sequence[ImageRecord], positions: Sequence[int], budgets: list[float]
) -> Control:
    sample = {i: records[i].model_copy(update={"outcomes": []}) for i in positions}
    attacked = [i for i in positions if records[i].is_eligible]

    def add_noise(batch: range) -> None:
        places = attacked[batch.start : batch.stop]
        sweep = job.sweep(Noise(), job.survey(places, gradient=False), budgets)
        for place, outcome in zip(places, sweep.outcomes(), strict=True):
            sample[place].outcomes = [outcome]

    step = 4 * job.bench.trusted.meter.batch_size
    for start in range(0, len(attacked), step):
        job.as_memory_allows(range(start, min(start + step, len(attacked))), add_noise)
    as_noise = {"attacks": [AttackInfo(label=Noise.name)], "eps": budgets}
    return Control(sample, job.settings.model_copy(update=as_noise))


def make_gallery(
    job: Job, records: Sequence[ImageRecord], count: int, budgets: list[float], folder: Path
) -> list[Picture]:
    """Attack a seeded few at each budget, whether or not a smaller one broke them."""
    order = job.subject.samples.across_classes(len(records), job.settings.seed)
    positions = [i for i in order if records[i].is_eligible][:count]
    if not positions:
        return []
    tally, shown = Tally(records, job.settings), list[Shown]()

    def add(some: range) -> None:
        shown.extend(_pictures(job, tally, positions[some.start : some.stop], budgets))

    job.as_memory_allows(range(len(positions)), add)
    pictures, pairs = zip(*sorted(shown, key=lambda item: item[0].eps), strict=True)
    write_gallery(folder, [item.image for item in pictures], pairs)
    return list(pictures)


def _pictures(job: Job, tally: Tally, positions: list[int], budgets: list[float]) -> list[Shown]:
    records = tally.images
    attacks = [job.attacks[i] for i in tally.attacks]
    clean = job.survey(positions, gradient=any(attack.opens_with_gradient for attack in attacks))
    broken_from = clean.rows.eps.new_tensor([tally.distance(records[i]) for i in positions])
    sweeps = [Sweep(job.bench, attack.scout or attack, clean) for attack in attacks]
    shown = []
    for eps in budgets:
        x, verdict = sweeps[0].afresh(eps)
        for sweep in sweeps[1:]:
            other_x, other = sweep.afresh(eps)
            wins = other.success & ~verdict.success
            x[wins], verdict[wins] = other_x[wins], other[wins]
        for attack in attacks:
            _catch_up(job, attack, clean, eps, broken_from <= at_most(eps), x, verdict)
        if all(attack.stops_at_boundary and not attack.scout for attack in attacks):
            _stretch(job, clean, eps, x, verdict)
        x = torch.where(verdict.valid[:, None], x, clean.rows.origin)
        shape = job.bench.trusted.image_shape
        for row, position in enumerate(positions):
            pair = viewable(job.bench.threat, shape, clean.rows.origin[row], x[row])
            shown.append((picture(position, eps, verdict[row : row + 1]), pair))
    return shown


def _catch_up(
    job: Job,
    attack: Attack,
    clean: Survey,
    eps: float,
    broken: Tensor,
    x: Tensor,
    verdict: Judgement,
) -> None:
    """Where a scout has missed what the run is known to break, call in the full attack."""
    missed = broken & ~verdict.success
    if attack.scout and missed.any():
        x[missed], verdict[missed] = Sweep(job.bench, attack, clean[missed].numbered()).afresh(eps)


def _stretch(job: Job, clean: Survey, eps: float, x: Tensor, verdict: Judgement) -> None:
    """An attack for the smallest change finds the same one at every budget. Scaled up to the
    budget, if it then still works, it shows what a change of that size looks like."""
    threat, rows = job.bench.threat, clean.rows.at(eps)
    short = verdict.success & (verdict.distance < 0.99 * eps)
    if not short.any():
        return
    rows, factor = rows[short], eps / verdict.distance[short, None]
    longer = threat.project(rows.origin, torch.lerp(rows.origin, x[short], factor), rows.eps)
    again = judge(job.bench.trusted, threat, rows, longer)
    works = short.nonzero()[again.success, 0]
    x[works], verdict[works] = longer[again.success], again[again.success]


def picture(position: int, eps: float, verdict: Judgement) -> Picture:
    """From the verdict on one row."""
    return Picture(
        image=position,
        eps=eps,
        predicted=int(verdict.predicted) if verdict.answered else None,
        confidence=float(verdict.confidence) if verdict.answered else None,
        success=bool(verdict.success),
        distance=float(verdict.distance) if verdict.valid else 0.0,
    )


def viewable(
    threat: Threat, shape: Sequence[int], original: Tensor, attacked: Tensor
) -> tuple[Pixels, Pixels]:
    both = (torch.stack([original, attacked]).float().cpu() - threat.low) / threat.span
    first, second = both.view(2, *shape).permute(0, 2, 3, 1).numpy()
    return first, second
