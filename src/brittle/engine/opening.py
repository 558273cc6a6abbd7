"""From a config to a job, in which every choice is made. What is cheap to refuse comes first."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from brittle.attacks import Attack, Auto, MinimalAttack, require_guidance, resolve_attacks
from brittle.attacks.asking import Asking
from brittle.attacks.surviving import Surviving
from brittle.budgets import doubling_budgets, parse_budgets
from brittle.config import USUAL_QUERIES, Config
from brittle.data.labels import Classes
from brittle.data.samples import Samples
from brittle.data.sources import open_data
from brittle.durations import parse_duration
from brittle.engine import inputs, transfer
from brittle.engine.findings import first_checked
from brittle.engine.job import Job
from brittle.engine.queries import opening as queries
from brittle.engine.queries.job import QueryJob
from brittle.engine.queries.ledger import Ledger, parse_cap
from brittle.engine.threat import open_threat, try_threat
from brittle.engine.upload import behind_upload
from brittle.errors import BrittleError
from brittle.models.guide import Committee, Guide
from brittle.models.isolation import isolated
from brittle.models.loaders import open_judge
from brittle.progress import Reporter
from brittle.runs.gate import Gates
from brittle.threats import Ball, Threat
from brittle.threats.changes import Change
from brittle.threats.upload import Upload

_ABOUT_GUIDES = ("masked-gradients", "gradient-error", "no-guide")


class _Asked(NamedTuple):
    """What can be read off a config without the model or the data."""

    began: float
    deadline: float
    gates: Gates
    threat: Threat
    upload: Upload | None
    attacks: list[Attack]
    budgets: list[float] | None

    @classmethod
    def of(cls, config: Config) -> _Asked:
        began, gates = time.perf_counter(), Gates.parse(config.require, config.accept)
        seconds = math.inf if config.time is None else parse_duration(config.time)
        threat, upload = open_threat(config), config.through and Upload.parse(config.through)
        attacks = resolve_attacks(config.attack, threat, config.effort, config.target is not None)
        asked = [] if config.eps is None else parse_budgets(config.eps)
        budgets = sorted({*asked, *(wanted.eps for wanted in gates.requirements)}) or None
        return cls(began, began + seconds, gates, threat, upload or None, attacks, budgets)


@contextmanager
def open_job(
    config: Config, folder: Path, reporter: Reporter, *, may_ask: bool = True
) -> Iterator[Job]:
    """The model is borrowed for as long as the job is open.

    With `may_ask`, a model that has no gradient is attacked by queries, under a cap.
    """
    asked, cap = _Asked.of(config), parse_cap(config.queries)
    threat, attacks = asked.threat, asked.attacks
    if not cap and any(isinstance(attack, Asking) for attack in attacks):
        if len(attacks) > 1:  # a cap would take the gradient from the others
            raise BrittleError("label-search only asks the model. Run it alone, or give --queries.")
        cap = USUAL_QUERIES
    needs_guide = not isinstance(threat, Change)
    may_ask &= needs_guide

    are_chosen = isinstance(config.data, Samples)
    samples = config.data if are_chosen else open_data(config.data)
    model = open_judge(
        config.model, config, config.device, for_pictures=samples.reader.holds_pictures
    )
    sources = transfer.open_sources(config, samples, model)
    if sources and not cap:
        attacks = transfer.transferable(attacks, threat, config.target is not None)
    elif may_ask and not (cap or model.offers_guide):
        cap = USUAL_QUERIES
    if cap:
        attacks = queries.by_queries(attacks, threat)
    if not are_chosen:
        samples = inputs.choose_images(samples, model, config, reporter)
    preprocessing = inputs.settle_input(samples, model)

    with ExitStack() as stack:
        device = stack.enter_context(isolated(model, config.device, config.seed))
        for source in sources:
            stack.enter_context(source.model.borrowed(device))
        ledger = Ledger(cap or USUAL_QUERIES)
        trial = inputs.trial(samples, model, preprocessing, config, device, sources, ledger.know)
        if cap:
            reporter.say(queries.cap_line(cap, len(samples)))
            trial = queries.paid_from(ledger, trial)
        examined = model.examine(trial if needs_guide else replace(trial, needs_guide=False))
        examined.scorer.meter.till = None
        classes = Classes(examined.logits.shape[1], examined.class_names)
        guides = [source.matched(examined, classes) for source in sources] or [examined.guide]
        job = Job(
            **vars(examined),
            config=config,
            began=asked.began,
            deadline=asked.deadline,
            reporter=reporter,
            folder=folder,
            model=model,
            preprocessing=preprocessing,
            classes=classes,
            samples=samples,
            threat=threat.within(model.bounds, examined.scorer.shape),
            attacks=attacks,
            budgets=asked.budgets,
            gates=asked.gates,
            sources=[source.model for source in sources],
            crafting_guide=Committee.of(guides),
        )
        if may_ask and not cap and _has_to_be_asked(job):
            reporter.say(queries.cap_line(cap := ledger.cap, len(samples)))
            ledger.charge_evenly(examined.scorer.meter.forwards)
        if asked.upload:  # the first checks are about the model itself
            job = behind_upload(job if cap else first_checked(job), asked.upload)
        yield _settled(queries.under_cap(job, ledger) if cap else job)


def reopened(job: Job, config: Config, folder: Path, reporter: Reporter) -> Job:
    """Another job on the same model, with no new preflight. `config.data` are its images."""
    asked, meter = _Asked.of(config), job.scorer.meter
    meter.forwards, meter.backwards, meter.model_seconds = 0, 0, 0.0
    place = {key: position for position, key in enumerate(job.samples.keys)}
    job = replace(
        job.only([place[key] for key in config.data.keys]),
        config=config,
        began=asked.began,
        deadline=asked.deadline,
        reporter=reporter,
        folder=folder,
        samples=config.data,
        threat=asked.threat.within(job.model.bounds, job.scorer.shape),
        attacks=asked.attacks,
        budgets=asked.budgets,
        gates=asked.gates,
    )
    if isinstance(job.threat, Change) or job.budgets == [0]:
        judge = Guide.asking(job.scorer)
        findings = [finding for finding in job.findings if finding.code not in _ABOUT_GUIDES]
        job = replace(job, guide=judge, own_guide=judge, crafting_guide=judge, findings=findings)
    return _settled(behind_upload(job, asked.upload) if asked.upload else job)


def _has_to_be_asked(job: Job) -> bool:
    """A module's estimated gradient still serves whatever a search by queries cannot."""
    guide, config = job.crafting_guide, job.config
    if job.sources or guide.sees_inside:
        return False
    are_auto = all(type(attack) in (Auto, Surviving) for attack in job.attacks)
    is_plain_auto = are_auto and not config.pointwise
    return not guide.has_gradient or (is_plain_auto and job.threat.name in ("linf", "l2"))


def _settled(job: Job) -> Job:
    _require_workable(job)
    can_minimise = all(isinstance(attack, MinimalAttack) for attack in job.attacks)
    if job.budgets is None and (job.config.pointwise or not can_minimise):
        job = replace(job, budgets=_suitable_budgets(job))
    return queries.prepared(job) if isinstance(job, QueryJob) else job


def _require_workable(job: Job) -> None:
    require_guidance(job.attacks, job.crafting_guide)
    if isinstance(job.threat, Change) and (reason := job.threat.obstacle()):
        raise BrittleError(f"{reason} Choose another change than {job.threat.name}.")
    settings = job.settings  # a label or a target that does not fit is refused here
    if job.budgets and settings.eps_is_budget:
        job.threat.check(job.budgets)
    if job.budgets and settings.threat:
        try_threat(job.threat, job.sample, job.budgets[-1])


def _suitable_budgets(job: Job) -> list[float]:
    """Around the distance at which a seeded sample would break if the model were linear."""
    if isinstance(threat := job.threat, Change):
        return threat.budgets_to_show([])
    if not isinstance(threat, Ball):
        raise BrittleError(f"There are no usual budgets for {threat.name}. Give --eps.")
    if job.cap:
        raise BrittleError("Without a gradient, only auto finds budgets of its own. Give --eps.")
    clean = job.clean(job.samples.across_classes(8, job.config.seed), gradient=True)
    linear = job.oracle(clean).linear_distance(clean.rows)
    ceiling = threat.diameter(clean.rows.origin.shape[1]) * 0.51
    least = 1 if threat.order == 0 else ceiling * 1e-6
    typical = float(linear.median().clamp(least, ceiling))
    return doubling_budgets(typical, threat.name, job.model.bounds, ceiling)
