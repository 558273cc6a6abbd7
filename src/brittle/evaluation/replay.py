"""A job's behaviour on a few images. Stored work is reused only if a replay gives the same.

No digest of code could do this: a model or an attack may read any constant, file or object.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from brittle.evaluation.job import Job
from brittle.evaluation.provenance import hardware
from brittle.models.preflight import sample_size
from brittle.randomness import private_state

_SCORED, _ATTACKED = 16, 4  # images at most; fewer where they are large
# The share by which numbers may differ. Where rounding differs, a search goes its own way.
_SAME_ROUNDING, _OTHER_ROUNDING = 1e-4, 0.03

Numbers = list[float | None]  # JSON has no ∞ and no NaN


class Replay(BaseModel):
    hardware: str
    clean_leads: Numbers
    # For each attacked image and attack: the closest example, and the best lead, also in failure.
    distances: Numbers = []
    leads: Numbers = []

    def difference(self, other: "Replay") -> str | None:
        """What behaves otherwise, if anything does."""
        # An accelerator's kernels need not add up in the same order twice.
        is_exact = self.hardware == other.hardware and self.hardware.startswith("cpu")
        tolerance = _SAME_ROUNDING if is_exact else _OTHER_ROUNDING
        usual_lead = _mean_size(self.clean_leads)
        if _gap(self.clean_leads, other.clean_leads) > min(tolerance, 0.01) * usual_lead:
            return "model"
        # How far past the goal a search happens to stop is the first thing that rounding changes.
        ceiling = math.inf if is_exact else 0.0
        lead_gap = _gap(self.leads, other.leads, ceiling)
        distance_gap = _gap(self.distances, other.distances, same_known=is_exact)
        is_same = lead_gap <= tolerance * usual_lead
        is_same &= distance_gap <= tolerance * _mean_size(self.distances)
        return None if is_same else "model or attack"


def replay(job: Job) -> Replay:
    """One image at a time, so that the batch size changes no rounding and no random draw."""
    meter = job.bench.trusted.meter
    usual_batch, meter.batch_size = meter.batch_size, 1
    # A random model's jitter was measured in batches.
    trusted, fast = (replace(model, jitter=0.0) for model in (job.bench.trusted, job.bench.fast))
    try:
        return _replay(replace(job, bench=replace(job.bench, trusted=trusted, fast=fast)))
    finally:
        meter.batch_size = usual_batch


def _replay(job: Job) -> Replay:
    model, seed = job.bench.trusted, job.settings.seed
    usual = sample_size(math.prod(model.shape))
    machine = [hardware(model.device), torch.backends.cpu.get_cpu_capability(), torch.__version__]
    with private_state(seed, model.device):
        positions = job.subject.samples.across_classes(min(_SCORED, 4 * usual), seed)
        clean = job.survey(positions, gradient=False)
        leads = clean.rows.goal.lead(clean.logits)
        done = Replay(hardware=", ".join(machine), clean_leads=_storable(leads))
        # Those that the model is surest of hold longest, and so go through most of an attack.
        order = leads.argsort(stable=True)
        chosen = order[clean.eligible[order]][: min(_ATTACKED, usual)]

        def attack_some(some: range) -> None:
            images = clean[chosen[some.start : some.stop]].numbered()
            sweeps = [job.sweep(attack, images, job.settings.eps) for attack in job.attacks]
            done.distances += _storable(torch.stack([s.best.distance for s in sweeps], 1))
            done.leads += _storable(torch.stack([s.furthest for s in sweeps], 1))

        job.as_memory_allows(range(len(chosen)), attack_some)
    return done


def _storable(numbers: Tensor) -> Numbers:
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
