"""A model on the held-out images, by the same engine and verifier as `evaluate`."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from brittle.config import Config
from brittle.data.samples import Samples
from brittle.engine.findings import add_about_data, first_checked
from brittle.engine.job import Job
from brittle.engine.memory import Memory
from brittle.engine.opening import open_job, reopened
from brittle.engine.pipeline import run_job
from brittle.engine.stages import Stages
from brittle.invocation import Call
from brittle.models.torch.model import Model
from brittle.progress import Reporter
from brittle.runs.curves import Tally
from brittle.runs.schema import Finding, Run
from brittle.runs.training import Kind, Score
from brittle.threats.changes import make_change
from brittle.training.plan import Plan

_MOST_CHANGED = 500
# Attacking a hardened model costs as much for one image as training it does, so it gets fewer.
_TRAINED_PER_ATTACKED, _LEAST_ATTACKED, _MOST_ATTACKED = 3, 54, 500


class Standing(NamedTuple):
    kind: Kind
    title: str
    right: list[bool]


class Measured(NamedTuple):
    standings: list[Standing]
    findings: list[Finding]  # on the unchanged images


@dataclass(frozen=True)
class Exam:
    plan: Plan
    held_out: Samples
    places: dict[str, int]
    trained_images: int
    device: torch.device
    reporter: Reporter

    def measure(self, model: Model, moment: str) -> Measured:
        hardening, everyday = self.plan.hardening, self.plan.everyday
        config = Config(
            model,
            self.held_out,
            label_map=self.places,
            eps=0,
            device=self.device,
            seed=self.plan.seed,
            keep_examples=False,
        )
        with (
            TemporaryDirectory(prefix="brittle-") as scratch,
            open_job(config, Path(scratch), self.reporter.about(moment), may_ask=False) as job,
        ):
            job = first_checked(replace(job, known_pixels=Memory(), known_logits=Memory()))
            clean = _run(job, "unchanged")
            standings = [Standing("unchanged", "Unchanged", Tally.of(clean).correct(0))]
            for name in everyday.names if everyday else ():
                eps = make_change(name).within(model.bounds, job.scorer.shape).strengths.strong
                run = _run(job, name, _MOST_CHANGED, change=name, pointwise=True, eps=eps)
                title = f"{name}:strong ({run.wording.plain(eps)})"
                standings.append(Standing("change", title, Tally.of(run).correct(eps)))
            if hardening:
                count = max(_LEAST_ATTACKED, self.trained_images // _TRAINED_PER_ATTACKED)
                count, eps = min(count, _MOST_ATTACKED), hardening.eps
                run = _run(job, "attacked", count, norm=hardening.norm, eps=eps, effort="quick")
                title = f"Attacked ({run.wording.title}, {run.wording.short(eps)})"
                standings.append(Standing("attack", title, Tally.of(run).correct(eps)))
        return Measured(standings, clean.findings)


def scores(before: Measured | None, after: Measured) -> list[Score]:
    found = [
        Score(kind=kind, title=title, total=len(right), after=sum(right))
        for kind, title, right in after.standings
    ]
    for score, old, new in zip(
        found, before.standings if before else [], after.standings, strict=False
    ):
        score.before = sum(old.right)
        score.lost = sum(was and not now for was, now in zip(old.right, new.right, strict=True))
    return found


def _run(base: Job, name: str, most: int | None = None, **options: Any) -> Run:
    config = replace(base.config, data=base.samples.first_drawn(most), **options)
    job = reopened(base, config, base.folder / name, base.reporter)
    return run_job(job, Stages("evaluate", after=[add_about_data]), Call("", [], [], []))
