"""The one way from a job to a run: attack it batch by batch, then sum up, check and gate it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from brittle.engine import findings, records
from brittle.engine.job import Clean, Job
from brittle.engine.journal import Finished, Journal
from brittle.engine.normalisation import about_normalisation
from brittle.engine.replay import identity, replay
from brittle.engine.sweep import Sweep
from brittle.models.honesty import about_honesty
from brittle.models.scorer import Batches
from brittle.randomness import private_state
from brittle.runs.curves import Tally
from brittle.runs.schema import Finding, ImageRecord, Kind, Run
from brittle.runs.store import RESULT, read_run, write_run
from brittle.runs.trust import is_auto


@dataclass(frozen=True)
class Stages:
    """What a command adds to the attack."""

    kind: Kind
    # Each adds to the summed-up run: findings, a control, pictures.
    after: Sequence[Callable[[Job, Run], None]]
    # Writes files for a batch's attacked images, from their positions, records and best examples.
    save: Callable[[Job, Clean, list[int], list[ImageRecord], Tensor], None] | None = None
    resumes: bool = False


def run_job(job: Job, stages: Stages, command: str, workers: int = 1) -> Run:
    """`workers` is how many processes may come to share the work. None is waited for."""
    journal, shares = Journal(job.folder), _shares(job, workers)
    if stages.resumes:
        shares = journal.open(identity(job), lambda: replay(job), shares)
    if (job.folder / RESULT).exists():
        job.reporter.say(f"{job.folder} already holds this run, finished.")
    else:
        job = replace(job, findings=[*job.findings, *_first_checks(job)])
    setup = records.cost_so_far(job)
    _attack_all(job, stages, journal, shares)
    with journal.turn():
        stored = read_run(job.folder) if (job.folder / RESULT).exists() else None
        run = job.gates.applied(stored or _sum_up(job, stages, journal.finished(), setup))
        if run != stored:  # a finished run may be asked for other verdicts
            run.provenance.command = command
            write_run(job.folder, run)
    return run


def _shares(job: Job, workers: int) -> list[range]:
    """Of even size, and the same number for every worker."""
    count = min(len(job), math.ceil(len(job) / job.at_once / workers) * workers)
    return [range(len(job) * i // count, len(job) * (i + 1) // count) for i in range(count)]


def _first_checks(job: Job) -> list[Finding]:
    """These are worth hearing of now, not after hours."""
    relies_on_scores = job.budgets != [0] and any(map(is_auto, job.settings.attacks))
    found = list(about_honesty(job, job.model.bounds)) if relies_on_scores else []
    found += about_normalisation(job)
    for finding in found:
        job.reporter.say(f"Finding: {finding}")
    return found


def _attack_all(job: Job, stages: Stages, journal: Journal, shares: list[range]) -> None:
    if already := journal.count_done():
        job.reporter.say(f"Resuming: {already:,} of {len(job):,} images are done.")
    at_once = Batches(job.at_once)  # an attack's own tensors can run out of memory too

    def attack(positions: range) -> None:
        finished, examples = _attack_batch(job, stages, positions)
        journal.write(positions, finished, examples)
        if positions.start == 0 and len(positions) < len(job):
            for finding in findings.about_accuracy(job, finished.images):
                job.reporter.say(f"So far: {finding}")

    with job.reporter.task("Attacking", len(job), already) as update:
        for stretch in journal.claim(shares):
            at_once.over(stretch, attack, job.guide.batches)
            update(journal.count_done())


def _attack_batch(job: Job, stages: Stages, positions: range) -> tuple[Finished, Tensor | None]:
    """The records and, if they are kept, each image's closest example or else the image itself."""
    before, troubles = records.cost_so_far(job), Counter[str]()
    # A random model then draws the same numbers whichever worker has the batch, and when.
    with private_state(hash((job.config.seed, positions.start)), job.scorer.device):
        clean = job.clean(positions, gradient=job.opens_with_gradient)
        images, examples = records.of_clean(job, positions, clean), clean.rows.origin
        if places := clean.eligible.nonzero()[:, 0].tolist():
            chosen, attacked = clean.only(clean.eligible), [images[i] for i in places]
            job = job.on([positions[i] for i in places])
            closest, troubles = _every_attack(job, chosen, attacked)
            if stages.save:
                stages.save(job, chosen, [positions[i] for i in places], attacked, closest)
            if job.config.keep_examples:
                examples = examples.clone()
                examples[places] = job.threat.render(chosen.rows.origin, closest)
    finished = Finished(images=images, troubles=troubles, cost=records.cost_so_far(job, before))
    return finished, examples.view(-1, *job.scorer.shape) if job.config.keep_examples else None


def _every_attack(job: Job, clean: Clean, images: list[ImageRecord]) -> tuple[Tensor, Counter[str]]:
    """Give `images` their outcomes, and return the parameters of the closest examples."""
    closest = job.threat.unchanged(clean.rows.origin)
    distance = torch.full_like(clean.rows.eps, torch.inf)
    troubles, counted = Counter[str](), Tally(images, job.settings).attacks
    for number, attack in enumerate(job.attacks):
        sweep = Sweep(job, attack, clean).over(job.budgets)
        for image, outcome in zip(images, sweep.outcomes(), strict=True):
            image.outcomes.append(outcome)
        troubles |= sweep.troubles()
        if number in counted:
            closest = torch.where((sweep.best.distance < distance)[:, None], sweep.best.x, closest)
            distance = distance.minimum(sweep.best.distance)
    return closest, troubles


def _sum_up(job: Job, stages: Stages, parts: list[Finished], setup: records.Cost) -> Run:
    before = records.cost_so_far(job)
    run = records.of_run(job, stages.kind, [image for part in parts for image in part.images])
    troubles = sum((Counter(part.troubles) for part in parts), Counter[str]())
    run.findings += findings.about_troubles(run, troubles)
    for stage in stages.after:
        stage(job, run)
    workers = run.provenance.workers = len({part.worker for part in parts})
    for key, afterwards in records.cost_so_far(job, before).items():
        attacking = sum(part.cost[key] for part in parts)
        if key.endswith("seconds"):  # which workers spend side by side
            attacking /= workers
        setattr(run.provenance, key, setup[key] + attacking + afterwards)
    return run
