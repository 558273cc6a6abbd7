"""A model and its data, checked against each other and ready to be attacked."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from brittle.data.in_memory import class_indices
from brittle.data.labels import Classes, LabelMap, map_labels
from brittle.data.readers import FileReader
from brittle.data.samples import Samples, check_range
from brittle.errors import BrittleError
from brittle.evaluation.survey import Aim
from brittle.evaluation.whereabouts import shareable_recipe
from brittle.models.exactness import full_precision, uncompiled
from brittle.models.model import Model, borrowed, parse_device
from brittle.models.outputs import Truth
from brittle.models.preflight import Examined, examine, sample_size
from brittle.names import printable
from brittle.paths import shareable
from brittle.progress import Reporter
from brittle.randomness import private_state
from brittle.results.schema import PER_IMAGE, DataInfo, ModelInfo

Target = int | str | Sequence[int | str] | Tensor | None
LEAST_LIKELY = "least-likely"
MOST_INPUT_VALUES = 3 * 2048 * 2048
_EVIDENCE = 48  # images by which to choose among a model's outputs


@dataclass(frozen=True)
class Subject:
    model: Model
    samples: Samples
    examined: Examined
    classes: Classes
    labels: list[int] | None

    def pixels(self, positions: Sequence[int]) -> Tensor:
        """Flat, on the model's device."""
        images = self.samples.take(positions).pixels(self.model.preprocessing, self.model.bounds)
        if images.shape[1:] != self.examined.trusted.shape:
            raise BrittleError(f"The images in {self.samples.name} differ in shape. Give --size.")
        return images.to(self.examined.trusted.device).flatten(1)

    def aim(self, target: Target) -> tuple[Aim, str | None]:
        return resolve_aim(self.labels, target, self.classes, self.samples.keys, self.samples.given)

    def data_info(self) -> DataInfo:
        return DataInfo(
            name=printable(self.samples.name),
            digest=self.samples.digest(),
            labelled=self.samples.labelled,
            path=self.samples.path and shareable(self.samples.path),
            is_training_part=self.samples.is_training_part,
            skipped=self.samples.skipped,
        )

    def model_info(self) -> ModelInfo:
        return ModelInfo(
            name=printable(self.model.name),
            digest=self.model.digest(),
            classes=self.classes.short_names,
            input_shape=list(self.examined.trusted.shape),
            recipe=shareable_recipe(self.model.recipe),
            output=self.model.output,
        )


def resolve_aim(
    truth: list[int] | None, target: Any, classes: Classes, keys: Sequence[int], given: int
) -> tuple[Aim, str | None]:
    """The aim for the images at `keys` out of `given`, and the target in words."""
    labels = None if truth is None else torch.tensor(truth)
    target = target.tolist() if hasattr(target, "tolist") else target
    if target is None or target == LEAST_LIKELY:
        return Aim(labels, least_likely=target is not None), target
    if isinstance(target, int | str):
        index = classes.require(target)
        return Aim(labels, torch.full((len(keys),), index)), classes.short_names[index]
    named = isinstance(target, Sequence) and all(isinstance(name, str) for name in target)
    each = class_indices([*map(classes.require, target)] if named else target, given, "targets")
    return Aim(labels, torch.tensor([classes.require(each[key]) for key in keys])), PER_IMAGE


@contextmanager
def isolated(
    model: Model, device: str | torch.device | None, seed: int, *, exact: bool = True
) -> Iterator[torch.device]:
    """Gradients work inside, whatever the caller has switched off, and nothing leaks out."""
    place = parse_device(device or model.placement()[0] or "cpu")
    with (
        torch.inference_mode(False),
        torch.autocast(place.type, enabled=False),
        full_precision() if exact else nullcontext(),
        uncompiled(),
        private_state(seed, place),
        borrowed(model, place),
        torch.no_grad(),
    ):
        yield place


def choose_images(
    model: Model,
    samples: Samples,
    limit: int | None,
    reporter: Reporter,
    skip_unreadable: bool,
) -> Samples:
    """The held-out part, if this is the data that the model was trained on; then the limit.

    The sample does not follow the run's seed, so that several seeds measure the attack alone.
    """
    if model.trained_on:
        samples = samples.checked(reporter, skip_unreadable)
        unseen = [i for i, item in enumerate(samples.items) if item.digest not in model.trained_on]
        if unseen and len(samples) - len(unseen) > len(model.trained_on) / 2:
            samples = replace(samples, is_training_part=False).take(
                unseen,
                f"The model was trained on this data, so only its {len(unseen):,} held-out "
                f"images were used, of {len(samples):,}.",
            )
    return samples.limited(limit, 0).checked(reporter, skip_unreadable)


def open_subject(
    model: Model,
    samples: Samples,
    device: torch.device,
    seed: int,
    *,
    label_map: LabelMap | None = None,
    batch_size: int | None = None,
    mixed_precision: bool = False,
) -> Subject:
    """`samples` have been checked, and the caller is inside `isolated`."""
    if samples.reader.seen_range:
        check_range(*samples.reader.seen_range, model.bounds)
    if isinstance(samples.reader, FileReader):
        _settle_input(model, samples)
    values = samples.take([0]).pixels(model.preprocessing, model.bounds).numel()
    sample = samples.take(samples.across_classes(sample_size(values), seed))
    pixels = sample.pixels(model.preprocessing, model.bounds).to(device)

    def evidence() -> tuple[Tensor, Truth]:
        positions = samples.across_classes(_EVIDENCE, 0)

        def truth(count: int) -> list[int] | None:
            classes = Classes(count, model.classes)
            if not samples.labelled:
                return None
            labels, _ = map_labels(samples, classes, label_map)
            return [labels[i] for i in positions]

        x = samples.take(positions).pixels(model.preprocessing, model.bounds)
        return x.to(device).flatten(1), truth

    examined = examine(
        model, pixels, batch_size=batch_size, mixed_precision=mixed_precision, evidence=evidence
    )
    classes, labels = Classes(examined.class_count, model.classes), None
    if samples.labelled:
        labels, note = map_labels(samples, classes, label_map)
        samples = replace(samples, notes=[*samples.notes, note] if note else samples.notes)
    return Subject(model, samples, examined, classes, labels)


def _settle_input(model: Model, samples: Samples) -> None:
    """Where the model does not say what it takes, the files have to agree among themselves."""
    preprocessing, reader = model.preprocessing, samples.reader
    if preprocessing.size and preprocessing.channels:
        return
    shapes: dict[tuple[int, ...], str] = {}
    channels = 1
    for start in range(0, len(samples), 16):
        block = samples.items[start : start + 16]
        found = reader.shapes([item.key for item in block])
        for item, shape in zip(block, found, strict=True):
            shapes.setdefault(shape[1:], item.name)
            channels = max(channels, shape[0])
        size = next(iter(shapes))
        if preprocessing.size is None and (
            len(shapes) > 1 or 3 * size[0] * size[1] > MOST_INPUT_VALUES
        ):
            sizes = " and ".join(
                f"{name} is {h} × {w}" for (h, w), name in list(shapes.items())[:2]
            )
            raise BrittleError(f"The model's input size is not known, and {sizes}. Give --size.")
        if preprocessing.size and channels == 3:
            break
    model.preprocessing = preprocessing.model_copy(
        update={"channels": preprocessing.channels or channels}
    )
