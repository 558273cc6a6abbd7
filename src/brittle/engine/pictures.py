"""The report's pictures: a seeded few images, attacked at every budget."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from brittle.attacks import Attack, MinimalAttack, Noise
from brittle.attacks.auto.audit import Means
from brittle.attacks.best import Best
from brittle.engine.audit import sweep_by
from brittle.engine.job import Clean, Job
from brittle.engine.sweep import Sweep
from brittle.engine.verifier import Judgement, verify
from brittle.models.scorer import Batches
from brittle.runs.curves import Tally, at_most, telling_budget
from brittle.runs.schema import Example, Picture, Run
from brittle.runs.store import Pixels, Shown, write_gallery
from brittle.threats import Ball

MOST_BUDGETS = 15
_IMAGES = 6
_SAME_DISTANCE = 1.01  # in another batch, rounding lets a search end a little elsewhere


def thinned(budgets: Sequence[float]) -> list[float]:
    count = min(len(budgets), MOST_BUDGETS)
    return [budgets[round(i)] for i in torch.linspace(0, len(budgets) - 1, count).tolist()]


def budgets_shown(run: Run) -> list[float]:
    usual = run.settings.by_chance or [point.eps for point in run.curve]
    telling, first = telling_budget(run), run.curve[0].eps
    others = (eps for eps in [first, *thinned(usual)] if not math.isclose(eps, telling))
    return sorted({*others, telling})


def add_pictures(job: Job, run: Run) -> None:
    tally, order = Tally.of(run), job.samples.across_classes(len(job.samples), job.config.seed)
    if job.shows_weakest:
        order.sort(key=lambda position: tally.lost_at(run.images[position]))
    positions = [i for i in order if run.images[i].is_eligible][: how_many(job)]
    budgets = budgets_shown(run)
    at_once = Batches(job.threat.images_at_once or max(1, len(positions)))
    parts = at_once.over(positions, lambda some: _pictures(job.on(some), tally, some, budgets))
    shown = [item for part in parts for item in part]
    write_gallery(job.folder, run, sorted(shown, key=lambda item: item.picture.eps))


def how_many(job: Job) -> int:
    """Without a report, few enough to add little to a short run."""
    if job.config.pictures is not None:
        return job.config.pictures
    least = 0 if job.config.pointwise else 1  # a pointwise run has tried every budget already
    return _IMAGES if job.config.out else max(least, min(_IMAGES, len(job) // 64))


def _pictures(
    job: Job, tally: Tally, positions: Sequence[int], budgets: list[float]
) -> list[Shown]:
    attacks = [job.attacks[i] for i in tally.attacks]
    clean = job.clean(positions, gradient=any(attack.opens_with_gradient for attack in attacks))
    origin, shown = clean.rows.origin, []
    broken_from = origin.new_tensor([tally.distance(tally.images[i]) for i in positions])
    scales = job.budgets is None and isinstance(job.threat, Ball)
    if job.threat.has_few_parameters:
        tries = _on_record(job, [tally.closest(tally.images[i]) for i in positions], clean, budgets)
    else:
        tries = (_scaled if scales else _afresh)(job, attacks, clean, broken_from, budgets)
    for eps, (x, judged) in zip(budgets, tries, strict=True):
        attacked = torch.where(judged.valid[:, None], job.threat.render(origin, x), origin)
        for row, position in enumerate(positions):
            picture = _picture(position, eps, judged[row : row + 1])
            shown.append(Shown(picture, viewable(job, origin[row]), viewable(job, attacked[row])))
    return shown


def _on_record(
    job: Job, examples: list[Example | None], clean: Clean, budgets: list[float]
) -> Iterator[tuple[Tensor, Judgement]]:
    """What chance does at each strength, or where that holds, what the search has found."""
    sweep = Sweep(job, Noise(), clean)
    for eps in budgets:
        x, judged = sweep.afresh(eps)
        for row, example in enumerate(() if job.config.pointwise else examples):
            if example and example.distance <= at_most(eps) and not judged.success[row]:
                one = slice(row, row + 1)
                x[one] = x.new_tensor(example.parameters)
                rows = clean.rows[one].at(eps)
                judged[rows.image] = verify(job.scorer, job.threat, rows, x[one])
        yield x, judged


def _afresh(
    job: Job, attacks: list[Attack], clean: Clean, broken_from: Tensor, budgets: list[float]
) -> Iterator[tuple[Tensor, Judgement]]:
    first, *others = (Sweep(job, attack.scout or attack, clean) for attack in attacks)
    for eps in budgets:
        x, judged = first.afresh(eps)
        for sweep in others:
            other_x, other = sweep.afresh(eps)
            wins = other.success & ~judged.success
            x[wins], judged[wins] = other_x[wins], other[wins]
        # Where a scout has missed what the run is known to break, call in what broke it.
        for attack, means in _reserves(job, [attack for attack in attacks if attack.scout]):
            if (missed := (broken_from <= at_most(eps)) & ~judged.success).any():
                sweep = _sweep(job, attack, means, clean.only(missed))
                x[missed], judged[missed] = sweep.afresh(eps)
        if all(attack.stops_at_boundary and not attack.scout for attack in attacks):
            _stretch(job, clean, eps, x, judged)
        yield x, judged


def _scaled(
    job: Job, attacks: list[Attack], clean: Clean, broken_from: Tensor, budgets: list[float]
) -> Iterator[tuple[Tensor, Judgement]]:
    """Each image's smallest change, found once, and brought to the size of each budget."""
    ball, rows, best = job.threat, clean.rows, Best(clean.rows.origin)
    assert isinstance(ball, Ball)
    for attack, means in _reserves(job, attacks):
        if (missed := best.distance > _SAME_DISTANCE * broken_from).any():
            sweep = _sweep(job, attack, means, clean.only(missed))
            if isinstance(attack, MinimalAttack):
                sweep.over(None)
            else:
                sweep.at(_SAME_DISTANCE * broken_from[missed])
            best.offer(rows.image[missed], sweep.best.x, sweep.best.distance)
    for eps in budgets:
        if not eps:
            yield rows.origin, Judgement.of_clean(rows, clean.logits)
            continue
        at_eps, factor = rows.at(eps), (eps / best.distance).clamp_min(1)[:, None]
        x = ball.project(rows.origin, torch.lerp(rows.origin, best.x, factor), at_eps.eps)
        judged = verify(job.scorer, ball, at_eps, x)
        if (overshot := (best.distance <= at_most(eps)) & ~judged.success).any():
            x[overshot] = best.x[overshot]
            judged[overshot] = verify(job.scorer, ball, at_eps[overshot], x[overshot])
        yield x, judged


def _reserves(job: Job, attacks: list[Attack]) -> list[tuple[Attack, Means | None]]:
    """These attacks, and then those of a second opinion that got through."""
    adopted = [(attack, means) for means in job.adopted for attack in means.attacks]
    return [*((attack, None) for attack in attacks), *adopted]


def _sweep(job: Job, attack: Attack, means: Means | None, clean: Clean) -> Sweep:
    return sweep_by(job, means, attack, clean) if means else Sweep(job, attack, clean)


def _stretch(job: Job, clean: Clean, eps: float, x: Tensor, judged: Judgement) -> None:
    """An attack for the smallest change finds the same one at every budget. Scaled up to the
    budget, if it then still works, it shows what a change of that size looks like."""
    short = judged.success & (judged.distance < 0.99 * eps)
    if not isinstance(job.threat, Ball) or not short.any():
        return
    rows, factor = clean.rows[short].at(eps), eps / judged.distance[short, None]
    longer = job.threat.project(rows.origin, torch.lerp(rows.origin, x[short], factor), rows.eps)
    again = verify(job.scorer, job.threat, rows, longer)
    works = short.nonzero()[again.success, 0]
    x[works], judged[works] = longer[again.success], again[again.success]


def _picture(position: int, eps: float, judged: Judgement) -> Picture:
    return Picture(
        image=position,
        eps=eps,
        predicted=int(judged.predicted) if judged.answered else None,
        confidence=float(judged.confidence) if judged.answered else None,
        success=bool(judged.success),
        distance=float(judged.distance) if judged.valid else 0.0,
    )


def viewable(job: Job, x: Tensor) -> Pixels:
    unit = (x.float().cpu() - job.threat.low) / job.threat.span
    return unit.view(job.threat.image_shape).permute(1, 2, 0).numpy()
