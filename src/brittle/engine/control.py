"""The control: what a random change of the same size does, which a real attack has to beat."""

from collections.abc import Sequence
from itertools import compress
from statistics import mean

from torch import Tensor

from brittle.attacks import Attack, Noise
from brittle.engine.job import Job
from brittle.engine.pictures import thinned
from brittle.engine.sweep import Sweep
from brittle.errors import listing
from brittle.models.scorer import Batches
from brittle.runs.curves import Tally
from brittle.runs.schema import AttackInfo, Finding, Outcome, Run
from brittle.runs.trust import is_auto
from brittle.threats import Ball

JUDGED_BY = 48  # images; a report's curve may have more
_LEAD_LEFT = 0.5


def add_noise_control(job: Job, run: Run) -> None:
    """A report always gets the curve. A finding does not depend on there being a report."""
    attacked = [point.correct for point in run.curve if point.eps > 0]
    if (
        not attacked
        or run.settings.change
        or any(isinstance(attack, Noise) for attack in job.attacks)
    ):
        return
    right = sum(image.is_right for image in run.images)
    is_suspect = mean(attacked) > 0.4 * right
    has_report = job.config.out is not None
    if not is_suspect and not has_report:
        return
    place = {key: position for position, key in enumerate(job.samples.keys)}

    def sample(count: int) -> list[int]:
        return [place[key] for key in job.samples.limited(count, job.config.seed).keys]

    judged_by = sample(JUDGED_BY)
    shown = sample(max(JUDGED_BY, job.at_once)) if has_report else judged_by
    noise = add_control(job, run, Noise(), Noise.name, shown)
    same_images = dict(zip(shown, noise.images, strict=True))
    by_noise = Tally([same_images[i] for i in judged_by], noise.settings)
    by_attack = Tally([run.images[i] for i in judged_by], run.settings)
    if is_suspect and _is_no_better(by_attack, by_noise):
        names = listing(run.settings.attacks[i].label for i in by_attack.attacks)
        run.findings.append(
            Finding(
                code="no-better-than-noise",
                message=f"{names} did no better than random noise of the same size.",
                advice="The attack is failing, or steps the wrong way. Run again with the default "
                "attack, auto, before you rely on these numbers.",
            )
        )


def add_control(job: Job, run: Run, attack: Attack, label: str, positions: Sequence[int]) -> Tally:
    """Make `attack` on the images at `positions` the run's control."""
    budgets = sorted({0.0, *thinned([point.eps for point in run.curve])})
    images = {i: run.images[i].model_copy(update={"outcomes": []}) for i in positions}

    is_plain = not job.config.pointwise and job.config.target is None

    def try_on(some: Sequence[int]) -> None:
        these, clean = job.on(some), job.clean(some)
        for position in some:
            images[position].outcomes = [Outcome()]
        if is_plain and isinstance(job.threat, Ball) and len(budgets) > 2:
            is_moved = _is_moved(Sweep(these, attack, clean), budgets[-1])
            some, clean = list(compress(some, is_moved.tolist())), clean.only(is_moved)
        outcomes = Sweep(these, attack, clean).over(budgets).outcomes() if some else []
        for position, outcome in zip(some, outcomes, strict=True):
            images[position].outcomes = [outcome]

    eligible = [position for position in positions if images[position].is_eligible]
    Batches(job.threat.images_at_once or 4 * job.scorer.batches.size).over(eligible, try_on)
    alone = {"attacks": [AttackInfo(label=label)], "eps": budgets}
    tally = Tally(list(images.values()), run.settings.model_copy(update=alone))
    run.control = tally.series(budgets)
    return tally


def _is_moved(sweep: Sweep, largest: float) -> Tensor:
    """Where the largest change leaves most of the lead, a fainter copy of it flips nothing."""
    before = sweep.clean.rows.goal.lead(sweep.clean.logits)
    return ~(sweep.afresh(largest)[1].lead < _LEAD_LEFT * before)  # which NaN is not


def _is_no_better(attack: Tally, noise: Tally) -> bool:
    budgets = [eps for eps in noise.settings.eps or [] if eps > 0]
    by_attack = sum(map(attack.successes, attack.curve(budgets)))
    by_noise = sum(map(noise.successes, noise.curve(budgets)))
    eligible, attacks = sum(image.is_eligible for image in attack.images), attack.settings.attacks
    # Where neither breaks anything, the budget may just be small; but an untried attack is suspect.
    is_telling = by_noise > 0 or any(each.custom for each in attacks)
    if is_telling and not any(map(is_auto, attacks)):
        return by_attack <= 1.1 * by_noise and by_attack < 0.9 * eligible * len(budgets)
    return by_attack < by_noise
