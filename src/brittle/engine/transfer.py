"""Crafting on other models what is judged on this one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from brittle.attacks import Attack, Transfer, resolve_attacks
from brittle.attacks.base import Automatic
from brittle.config import Config, ModelOptions
from brittle.data.labels import Classes
from brittle.data.samples import Samples
from brittle.errors import BrittleError, listing
from brittle.models.answers import ANOTHER
from brittle.models.function import Function
from brittle.models.guide import Guide
from brittle.models.judge import Judge
from brittle.models.loaders import load_model, open_judge
from brittle.models.outputs import Reading
from brittle.models.preflight import Examined, Trial, by_names_alone
from brittle.models.scorer import Batches
from brittle.models.torch.model import Model
from brittle.threats import Threat


def transferable(attacks: Sequence[Attack], threat: Threat, targeted: bool) -> list[Attack]:
    """Examples that only just fool one model seldom fool another, so `auto` gives way."""
    chosen = [Transfer() if isinstance(attack, Automatic) else attack for attack in attacks]
    if timid := [attack.label for attack in chosen if attack.stops_at_boundary]:
        raise BrittleError(
            f"{listing(timid)} stops at the source model's boundary, so it does not transfer. "
            "With --source, use auto, mi-fgsm, pgd, bim, fgsm or apgd."
        )
    return resolve_attacks(chosen, threat, "standard", targeted)


@dataclass
class Source:
    model: Judge
    config: Config
    _examined: Examined | None = None

    def resized(self, images: Tensor) -> Tensor:
        size = self.model.preprocessing.size
        fits = size is None or images.shape[2:] == size
        return images if fits else F.interpolate(images, size, mode="bilinear", antialias=True)

    def examined(self, sample: Tensor, names: Sequence[str] | None = None) -> Examined:
        """On images of the judged model's, whose class `names` may settle its output."""
        if self._examined is None:
            sample, truth = self.resized(sample[:2]), by_names_alone(self.model.classes or names)
            trial = Trial(sample, None, self.config.mixed_precision)
            self._examined = self.model.examine(
                replace(trial, evidence=lambda: (sample.flatten(1), truth))
            )
        if not self._examined.guide.has_gradient:
            raise BrittleError(f"The source {self.model.name} has no gradient. Give one that has.")
        return self._examined

    def classes(self, sample: Tensor, names: Sequence[str] | None = None) -> Classes:
        examined = self.examined(sample, names)
        return Classes(examined.logits.shape[1], examined.class_names)

    def matched(self, judged: Examined, classes: Classes) -> Guide:
        """As a guide with the judged model's input size and class order."""
        theirs = self.classes(judged.sample.view(-1, *judged.scorer.shape), classes.names)
        if (order := _class_order(classes, theirs)) is None:
            raise BrittleError(
                f"{self.model.name} does not have all of the judged model's {classes.count} "
                "classes. Use a source model that was trained on the same classes."
            )
        return self.guide(judged, order)

    def guide(self, judged: Examined, order: Sequence[int]) -> Guide:
        """Any class of the judge's beyond those in `order` comes last."""
        shape, spare = judged.scorer.shape, judged.logits.shape[1] - len(order)
        examined = self.examined(judged.sample.view(-1, *shape))
        own, columns = examined.coarse or examined.guide, list(order)

        def answer(images: Tensor) -> Tensor:
            logits = own.draw(self.resized(images))[:, columns]
            lowest = logits.detach().amin(1, keepdim=True) - 1
            return torch.cat([logits, lowest.expand(-1, spare)], 1)

        return replace(
            own,
            answer=answer,
            shape=shape,
            reading=Reading(),
            batches=Batches(min(judged.scorer.batches.size, own.batches.size)),
            meter=judged.scorer.meter,
        )


def open_sources(config: Config, samples: Samples, judged: Judge) -> list[Source]:
    """A source that does not say how it is normalised is fed as the user said."""
    given: Any = config.source if isinstance(config.source, list | tuple) else [config.source]
    specs = [spec for spec in given if spec is not None]
    if config.source_weights and len(specs) != 1:
        raise BrittleError("--source-weights are for a --source. Give that too, and only one.")
    options = ModelOptions(
        weights=config.source_weights, bounds=judged.bounds, allow_pickle=config.allow_pickle
    )

    def fed(source: Judge) -> Judge:
        if isinstance(source, Model | Function) and source.mean is None:
            source = load_model(source, mean=config.mean, std=config.std)
        return source

    for_pictures = samples.reader.holds_pictures
    opened = (open_judge(spec, options, config.device, for_pictures=for_pictures) for spec in specs)
    return [Source(fed(source), config) for source in opened]


def _class_order(ours: Classes, theirs: Classes) -> list[int] | None:
    is_imagenet = ours.count == theirs.count == 1000  # one order, though names are spelt variously
    if ours.named and theirs.named and not is_imagenet:
        names = ours.names[:-1] if ours.names[-1] == ANOTHER else ours.names
        found = [index for index in map(theirs.find, names) if index is not None]
        return found if len(found) == len(names) else None
    return list(range(ours.count)) if ours.count == theirs.count else None
