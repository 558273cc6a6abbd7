"""Crafting on one model what is judged on another."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor
from torch.nn import functional as F

from brittle.attacks import MIFGSM, Attack, Auto, resolve_attacks
from brittle.config import Config, ModelOptions
from brittle.data.labels import Classes
from brittle.data.samples import Samples
from brittle.errors import BrittleError, listing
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
    chosen = [MIFGSM(steps=20) if isinstance(attack, Auto) else attack for attack in attacks]
    if timid := [attack.label for attack in chosen if attack.stops_at_boundary]:
        raise BrittleError(
            f"{listing(timid)} stops at the source model's boundary, so it does not transfer. "
            "With --source, use mi-fgsm, pgd, bim, fgsm or apgd."
        )
    return resolve_attacks(chosen, threat, "standard", targeted)


def open_source(config: Config, samples: Samples, judged: Judge) -> Judge | None:
    """A source that does not say how it is normalised is fed as the user said."""
    if config.source is None:
        if config.source_weights:
            raise BrittleError("--source-weights are for a --source. Give that too.")
        return None
    options = ModelOptions(
        weights=config.source_weights, bounds=judged.bounds, allow_pickle=config.allow_pickle
    )
    source = open_judge(config.source, options, for_pictures=samples.reader.holds_pictures)
    if isinstance(source, Model) and source.mean is None:
        return load_model(source, mean=config.mean, std=config.std)
    return source


def as_guide(source: Judge, classes: Classes, judged: Examined) -> Guide:
    """The source as a guide with the judged model's input size and class order."""
    size, shape = source.preprocessing.size, judged.scorer.shape

    def resized(x: Tensor) -> Tensor:
        fits = size is None or x.shape[2:] == size
        return x if fits else F.interpolate(x, size, mode="bilinear", antialias=True)

    sample = resized(judged.sample[:2].view(-1, *shape))
    truth = by_names_alone(source.classes or classes.names)
    examined = source.examine(Trial(sample, evidence=lambda: (sample.flatten(1), truth)))
    order = _class_order(classes, Classes(examined.logits.shape[1], source.classes))
    if order is None:
        raise BrittleError(
            f"{source.name} does not have all of the judged model's {classes.count} classes. "
            "Use a source model that was trained on the same classes."
        )
    return replace(
        examined.guide,
        answer=lambda x: examined.guide.draw(resized(x))[:, order],
        shape=shape,
        reading=Reading(),
        batches=Batches(min(judged.scorer.batches.size, examined.guide.batches.size)),
        meter=judged.scorer.meter,
    )


def _class_order(ours: Classes, theirs: Classes) -> list[int] | None:
    is_imagenet = ours.count == theirs.count == 1000  # one order, though names are spelt variously
    if ours.named and theirs.named and not is_imagenet:
        found = [index for index in map(theirs.find, ours.names) if index is not None]
        return found if len(found) == ours.count else None
    return list(range(ours.count)) if ours.count == theirs.count else None
