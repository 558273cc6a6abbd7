"""Fitting the data to the model: which images, at what size, and which of them to try first."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from brittle.config import Config
from brittle.data.labels import Classes, map_labels
from brittle.data.preprocessing import Preprocessing
from brittle.data.readers import FileReader
from brittle.data.samples import Samples, check_range
from brittle.errors import BrittleError
from brittle.models.judge import Judge
from brittle.models.outputs import Truth
from brittle.models.preflight import Trial, sample_size
from brittle.progress import Reporter

_MOST_INPUT_VALUES = 3 * 2048 * 2048
_NO_LABELS = "There are no labels, so each clean prediction stands in as the label."
_EVIDENCE = 48  # images by which to choose among a model's outputs


def choose_images(samples: Samples, model: Judge, config: Config, reporter: Reporter) -> Samples:
    """The held-out part, if this is the data that the model was trained on; then the limit.

    The sample does not follow the run's seed, so that several seeds measure the attack alone.
    """
    if model.trained_on:
        samples = samples.checked(reporter, config.skip_unreadable)
        unseen = [i for i, item in enumerate(samples.items) if item.digest not in model.trained_on]
        if unseen and len(samples) - len(unseen) > len(model.trained_on) / 2:
            samples = replace(samples, is_training_part=False).take(
                unseen,
                f"The model was trained on this data, so only its {len(unseen):,} held-out "
                f"images were used, of {len(samples):,}.",
            )
    samples = samples.limited(config.limit, 0).checked(reporter, config.skip_unreadable)
    if not samples.labelled:
        return samples.noting(_NO_LABELS)
    return samples


def settle_input(samples: Samples, model: Judge) -> Preprocessing:
    """Where the model does not say what it takes, the files have to agree among themselves."""
    known, reader = model.preprocessing, samples.reader
    if reader.seen_range:
        check_range(*reader.seen_range, model.bounds)
    if not isinstance(reader, FileReader) or (known.size and known.channels):
        return known
    examples: dict[tuple[int, ...], str] = {}  # of each size
    channels = 1
    for start in range(0, len(samples), 16):
        block = samples.items[start : start + 16]
        for item, shape in zip(block, reader.shapes([item.key for item in block]), strict=True):
            examples.setdefault(shape[1:], item.name)
            channels = max(channels, shape[0])
        if known.size is None:
            _require_one_size(examples)
        elif channels == 3:
            break
    return known.model_copy(update={"channels": known.channels or channels})


def _require_one_size(examples: dict[tuple[int, ...], str]) -> None:
    height, width = next(iter(examples))
    if len(examples) > 1 or 3 * height * width > _MOST_INPUT_VALUES:
        sizes = [f"{name} is {h} × {w}" for (h, w), name in examples.items()]
        raise BrittleError(
            f"The model's input size is not known, and {' and '.join(sizes[:2])}. Give --size."
        )


def truth_of(samples: Samples, model: Judge, config: Config, positions: Sequence[int]) -> Truth:
    def truth(count: int) -> list[int] | None:
        classes = Classes(count, model.classes)
        if not samples.labelled:
            return None
        labels, _ = map_labels(samples, classes, config.label_map)
        return [labels[i] for i in positions]

    return truth


def trial(
    samples: Samples, model: Judge, steps: Preprocessing, config: Config, device: torch.device
) -> Trial:
    def pixels(positions: list[int]) -> Tensor:
        return samples.take(positions).pixels(steps, model.bounds).to(device)

    def evidence() -> tuple[Tensor, Truth]:
        positions = samples.across_classes(_EVIDENCE, 0)
        return pixels(positions).flatten(1), truth_of(samples, model, config, positions)

    sample = pixels(samples.across_classes(sample_size(pixels([0]).numel()), config.seed))
    return Trial(sample, config.batch_size, config.mixed_precision, evidence=evidence)
