"""Whether the model would do clearly better on pixels that are normalised in a usual way."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from brittle.engine.job import Job
from brittle.models.outputs import clearly_better
from brittle.models.scorer import Scorer
from brittle.runs.schema import Finding

# A first look at a few images, which is all that most models cost, and then a test on more.
_FIRST_LOOK, _TEST = 16, 64
_DEVIATIONS = 3.0


class _Usual(NamedTuple):
    """For pixels from 0 to 1."""

    name: str
    mean: tuple[float, ...]
    std: tuple[float, ...]


_USUAL = (
    _Usual("ImageNet's normalisation", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    _Usual("CIFAR-10's normalisation", (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201)),
    _Usual("MNIST's normalisation", (0.1307,), (0.3081,)),
    _Usual("pixels from −1 to 1", (0.5,), (0.5,)),
    _Usual("pixels from 0 to 255", (0.0,), (1 / 255,)),
    _Usual("pixels from 0 to 1", (0.0,), (1.0,)),
)


def about_normalisation(job: Job) -> Iterator[Finding]:
    if job.given.labels is None or job.normalisation is None or len(job.scorer.shape) != 3:
        return
    positions = torch.tensor(job.samples.across_classes(_TEST, 0))
    labels = job.given.labels[positions]

    def right(usual: _Usual | None, rows: Tensor) -> Tensor:
        scorer = _normalised(job, usual) if usual else job.scorer
        return scorer.logits(job.pixels(positions[rows].tolist())).argmax(1).cpu() == labels[rows]

    every = torch.arange(len(positions))
    wrong = every[:_FIRST_LOOK][~right(None, every[:_FIRST_LOOK])]
    if len(wrong) < 2:
        return
    fitting = [usual for usual in _USUAL if len(usual.mean) in (1, job.scorer.shape[0])]
    hopeful = [usual for usual in fitting if 2 * right(usual, wrong).sum() >= len(wrong)]
    if not hopeful:
        return
    now, others = right(None, every), {usual: right(usual, every) for usual in hopeful}
    best = max(others, key=lambda usual: int(others[usual].sum()))
    if clearly_better(others[best], now, _DEVIATIONS):
        mean, std = (",".join(f"{v:.4g}" for v in values) for values in _in_range(best, job))
        yield Finding(
            code="normalisation",
            message=f"The model gets {int(now.sum())} of a sample of {len(now)} images right as "
            f"they are given, but {int(others[best].sum())} with {best.name}.",
            advice=f"Give it the normalisation that it was trained with, such as --mean {mean} "
            f"--std {std}.",
        )


def _in_range(usual: _Usual, job: Job) -> tuple[list[float], list[float]]:
    low, span = job.threat.low, job.threat.span
    return [low + mean * span for mean in usual.mean], [std * span for std in usual.std]


def _normalised(job: Job, usual: _Usual) -> Scorer:
    """With `usual` in place of the normalisation that the model applies."""
    assert job.normalisation
    both = (*_in_range(usual, job), *job.normalisation)
    mean, std, own_mean, own_std = (job.sample.new_tensor(v).view(-1, 1, 1) for v in both)
    return job.scorer.behind(lambda x: (x - mean) / std * own_std + own_mean, job.scorer.shape)
