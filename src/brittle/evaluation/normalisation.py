"""Whether the model would do clearly better on pixels that are normalised in a usual way."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from brittle.evaluation.subject import Subject
from brittle.models.model import Model
from brittle.models.outputs import clearly_better
from brittle.results.schema import Finding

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


def about_normalisation(subject: Subject) -> Iterator[Finding]:
    """A model that is seen to normalise for itself, or whose publisher said how, is believed."""
    model, examined = subject.model, subject.examined
    is_believed = examined.rescales if model.mean is None else not model.normalised_by_user
    if subject.labels is None or is_believed or len(examined.trusted.shape) != 3:
        return
    positions = subject.samples.across_classes(_TEST, 0)
    labels = torch.tensor([subject.labels[i] for i in positions])

    def right(usual: _Usual | None, rows: Tensor) -> Tensor:
        classifier = examined.trusted
        if usual:
            classifier = replace(classifier, module=_normalised(model, usual))
        logits = classifier.logits(subject.pixels([positions[i] for i in rows.tolist()]))
        return logits.argmax(1).cpu() == labels[rows]

    every = torch.arange(len(positions))
    wrong = every[:_FIRST_LOOK][~right(None, every[:_FIRST_LOOK])]
    if len(wrong) < 2:
        return
    fitting = [usual for usual in _USUAL if len(usual.mean) in (1, examined.trusted.shape[0])]
    hopeful = [usual for usual in fitting if 2 * right(usual, wrong).sum() >= len(wrong)]
    if not hopeful:
        return
    now, others = right(None, every), {usual: right(usual, every) for usual in hopeful}
    best = max(others, key=lambda usual: int(others[usual].sum()))
    if clearly_better(others[best], now, _DEVIATIONS):
        mean, std = (",".join(f"{v:.4g}" for v in values) for values in _in_range(best, model))
        yield Finding(
            code="normalisation",
            message=f"The model gets {int(now.sum())} of a sample of {len(now)} images right as "
            f"they are given, but {int(others[best].sum())} with {best.name}.",
            advice=f"Give it the normalisation that it was trained with, such as --mean {mean} "
            f"--std {std}.",
        )


def _in_range(usual: _Usual, model: Model) -> tuple[list[float], list[float]]:
    low, high = model.bounds
    return [low + m * (high - low) for m in usual.mean], [s * (high - low) for s in usual.std]


def _normalised(model: Model, usual: _Usual) -> Model:
    mean, std = _in_range(usual, model)
    other = Model(model.net, model.name, mean=mean, std=std, bounds=model.bounds)
    other.output = model.output
    return other
