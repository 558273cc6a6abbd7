"""A job's behaviour on a few images. Stored work is reused only if a replay gives the same.

No digest of code could do this: a model or an attack may read any constant, file or object.
"""

import math
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from brittle.data.decode import digest
from brittle.engine.job import Clean, Job
from brittle.engine.records import hardware
from brittle.engine.sweep import Sweep
from brittle.models.preflight import sample_size
from brittle.models.scorer import Batches
from brittle.randomness import private_state
from brittle.threats.norms.ball import bisect

_SCORED, _ATTACKED = 16, 4  # images at most; fewer where they are large
# The share by which numbers may differ. Where rounding differs, a search goes its own way.
_SAME_ROUNDING, _OTHER_ROUNDING = 1e-4, 0.03

Numbers = list[float | None]  # JSON has no ∞ and no NaN


class Replay(BaseModel):
    hardware: str
    clean_leads: Numbers
    crossings: Numbers = []  # where the class changes, if the scores say no more than the class
    # For each attacked image and attack: the closest example, and the best lead, also in failure.
    distances: Numbers = []
    leads: Numbers = []

    def difference(self, other: Replay) -> str | None:
        """What behaves otherwise, if anything does."""
        # An accelerator's kernels need not add up in the same order twice.
        is_exact = self.hardware == other.hardware and self.hardware.startswith("cpu")
        tolerance = _SAME_ROUNDING if is_exact else _OTHER_ROUNDING
        usual_lead = _mean_size(self.clean_leads)
        if _gap(self.clean_leads, other.clean_leads) > min(tolerance, 0.01) * usual_lead:
            return "model"
        if _gap(self.crossings, other.crossings) > min(tolerance, 0.001):
            return "model"
        # How far past the goal a search happens to stop is the first thing that rounding changes.
        ceiling = math.inf if is_exact else 0.0
        lead_gap = _gap(self.leads, other.leads, ceiling)
        distance_gap = _gap(self.distances, other.distances, same_known=is_exact)
        is_same = lead_gap <= tolerance * usual_lead
        is_same &= distance_gap <= tolerance * _mean_size(self.distances)
        return None if is_same else "model or attack"


def identity(job: Job) -> dict[str, Any]:
    """What has to be the same before a replay is even tried."""
    classes = digest(repr(job.classes.short_names).encode())
    quirks = [finding.code for finding in job.findings]
    given = [known.tolist() for known in (job.given.labels, job.given.targets) if known is not None]
    return {
        "version": version("brittle"),
        "model": [job.model.digest(), classes, job.scorer.reading.output, *quirks],
        "source model": " ".join(source.digest() for source in job.sources)
        if job.sources
        else None,
        "data": [job.samples.digest(), len(job.samples.skipped)],
        **job.settings.model_dump(mode="json"),
        "labels or targets": digest(repr(given).encode()),
        "keep_examples": job.config.keep_examples,
    }


def replay(job: Job) -> Replay:
    job, device = one_at_a_time(job), job.scorer.device
    usual = sample_size(math.prod(job.scorer.shape))
    with private_state(job.config.seed, device):
        positions = job.samples.across_classes(min(_SCORED, 4 * usual), job.config.seed)
        clean = job.clean(positions)
        leads = clean.rows.goal.lead(clean.logits)
        done = Replay(hardware=machine(job), clean_leads=storable(leads))
        if len(leads.abs().unique()) == 1:
            done.crossings = storable(_crossings(job, clean))
        # Those that the model is surest of hold longest, and so go through most of an attack.
        order = leads.argsort(stable=True)
        chosen = order[clean.eligible[order]][: min(_ATTACKED, usual)].tolist()

        def attack_some(rows: list[int]) -> None:
            these, images = job.on([positions[i] for i in rows]), clean.only(torch.tensor(rows))
            sweeps = [Sweep(these, attack, images).over(job.budgets) for attack in job.attacks]
            done.distances += storable(torch.stack([s.best.distance for s in sweeps], 1))
            done.leads += storable(torch.stack([s.furthest for s in sweeps], 1))

        Batches(job.threat.images_at_once or _ATTACKED).over(chosen, attack_some)
    return done


def machine(job: Job) -> str:
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{hardware(job.scorer.device)}, {capability}, {torch.__version__}"


def _crossings(job: Job, clean: Clean) -> Tensor:
    """How far along the line to another image, or to its own negative, each keeps its class."""
    x, threat = clean.rows.origin, job.threat
    starts, ends = x.repeat(2, 1), torch.cat([x.roll(1, 0), threat.low + threat.high - x])
    return crossings(job, starts, ends, clean.logits.argmax(1).repeat(2), 12)


def crossings(job: Job, starts: Tensor, ends: Tensor, classes: Tensor, halvings: int) -> Tensor:
    """How far along each line its start keeps its class."""

    def has_changed(share: Tensor) -> Tensor:
        return job.scorer.logits(starts.lerp(ends, share[:, None])).argmax(1) != classes

    return bisect(has_changed, torch.ones_like(starts[:, 0]), halvings)[0]


def one_at_a_time(job: Job) -> Job:
    """So that the batch size changes no rounding and no random draw. Jitter came from batches."""
    alone: dict[str, Any] = {"batches": Batches(1), "jitter": 0.0}
    return replace(
        job,
        known_logits=None,
        scorer=replace(job.scorer, **alone),
        guide=replace(job.guide, **alone),
        own_guide=replace(job.own_guide, **alone),
        coarse=job.coarse and replace(job.coarse, **alone),
        crafting_guide=replace(job.crafting_guide, **alone),
    )


def storable(numbers: Tensor) -> Numbers:
    return [number if math.isfinite(number) else None for number in numbers.flatten().tolist()]


def _mean_size(numbers: Numbers) -> float:
    return sum(abs(number or 0.0) for number in numbers) / max(1, len(numbers))


def _gap(
    stored: Numbers, fresh: Numbers, ceiling: float = math.inf, *, same_known: bool = True
) -> float:
    """The mean difference; infinite if the two are not known for the same images."""
    old, new = (np.array(numbers, float).clip(max=ceiling) for numbers in (stored, fresh))
    if old.shape != new.shape or (same_known and (np.isnan(old) != np.isnan(new)).any()):
        return math.inf
    return float(np.nansum(np.abs(old - new))) / max(1, len(old))
