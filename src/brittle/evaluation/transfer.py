"""Crafting on one model what is judged on another."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from brittle.attacks import MIFGSM, Attack, Auto
from brittle.data.labels import Classes
from brittle.errors import BrittleError, listing
from brittle.evaluation.subject import Subject
from brittle.models.classifier import Classifier
from brittle.models.model import Model
from brittle.models.preflight import examine


def transferable(attacks: Sequence[Attack]) -> list[Attack]:
    """Examples that only just fool one model seldom fool another, so `auto` gives way."""
    chosen = [MIFGSM(steps=20) if isinstance(attack, Auto) else attack for attack in attacks]
    if timid := [attack.label for attack in chosen if attack.stops_at_boundary]:
        raise BrittleError(
            f"{listing(timid)} stops at the source model's boundary, so it does not transfer. "
            "With --source, use mi-fgsm, pgd, bim, fgsm or apgd."
        )
    return chosen


class _StandIn(nn.Module):
    """The source model, with the judged model's input size and class order."""

    def __init__(self, source: Classifier, order: list[int]) -> None:
        super().__init__()
        self.source, self.order = source, order

    def forward(self, x: Tensor) -> Tensor:
        return self.source.draw(_resized(x, self.source.shape[1:]))[:, self.order]


def _resized(x: Tensor, size: tuple[int, ...] | None) -> Tensor:
    if size is None or x.shape[2:] == size:
        return x
    return F.interpolate(x, size, mode="bilinear", antialias=True)


def source_classifier(source: Model, subject: Subject) -> Classifier:
    judged = subject.examined.trusted
    sample = subject.pixels(range(min(2, len(subject.samples)))).view(-1, *judged.shape)
    sample = _resized(sample, source.preprocessing.size)

    def same_count(count: int) -> None:
        Classes(count, source.classes or subject.classes.names)

    examined = examine(source, sample, evidence=lambda: (sample.flatten(1), same_count))
    theirs, ours = Classes(examined.class_count, source.classes), subject.classes
    order: list[int | None] = [*range(ours.count)] if ours.count == theirs.count else [None]
    is_imagenet = ours.count == theirs.count == 1000  # one order, though names are spelt variously
    if ours.named and theirs.named and not is_imagenet:
        order = [theirs.find(name) for name in ours.names]
    if None in order:
        raise BrittleError(
            f"{source.name} does not have all of {subject.model.name}'s {ours.count} classes. "
            "Use a source model that was trained on the same classes."
        )
    judged.meter.batch_size = min(judged.meter.batch_size, examined.fast.meter.batch_size)
    stand_in = _StandIn(examined.fast, [index or 0 for index in order])
    repair, draws = examined.fast.repair, examined.fast.draws
    return Classifier(
        stand_in, judged.shape, judged.device, repair=repair, draws=draws, meter=judged.meter
    )
