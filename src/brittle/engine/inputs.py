"""Fitting the data to the model: which images, at what size, and with which labels and targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from brittle.config import Config
from brittle.data.in_memory import class_indices
from brittle.data.labels import Classes, map_labels, named_classes
from brittle.data.preprocessing import Preprocessing
from brittle.data.readers import FileReader
from brittle.data.samples import Label, Samples, check_range
from brittle.devices import placed
from brittle.engine.transfer import Source
from brittle.errors import BrittleError
from brittle.goals import Goal
from brittle.models.answers import Expected
from brittle.models.judge import Judge
from brittle.models.loaders.saved import is_model_folder, read_trained_on
from brittle.models.outputs import Truth
from brittle.models.preflight import Trial, sample_size
from brittle.paths import shareable
from brittle.progress import Reporter
from brittle.rows import Rowwise
from brittle.runs.schema import PER_IMAGE

_LEAST_LIKELY = "least-likely"
_MOST_INPUT_VALUES = 3 * 2048 * 2048
_NO_LABELS = "There are no labels, so each clean prediction stands in as the label."
_EVIDENCE = 48  # images by which to choose among a model's outputs


def choose_images(samples: Samples, model: Judge, config: Config, reporter: Reporter) -> Samples:
    """The held-out part, if this is the data that the model was trained on; then the limit.

    The sample does not follow the run's seed, so that several seeds measure the attack alone.
    """
    if model.trained_on or config.unseen_by:
        samples = _unseen(samples.checked(reporter, config.skip_unreadable), model, config)
    samples = (
        samples.first(config.first)
        .limited(config.limit, 0)
        .checked(reporter, config.skip_unreadable)
    )
    return samples if samples.labelled else samples.noting(_NO_LABELS)


def _unseen(samples: Samples, model: Judge, config: Config) -> Samples:
    trained_on, who = model.trained_on, "The model"
    if config.unseen_by:
        if not is_model_folder(Path(config.unseen_by)):
            raise BrittleError(
                f"--unseen-by takes a folder from `train`, and {config.unseen_by} is none."
            )
        trained_on, who = read_trained_on(Path(config.unseen_by)), shareable(config.unseen_by)
    unseen = [i for i, item in enumerate(samples.items) if item.digest not in trained_on]
    if config.unseen_by and not unseen:
        raise BrittleError(f"{who} was trained on all of {samples.name}. Give other images.")
    if config.unseen_by and len(unseen) == len(samples):
        return samples.noting(f"{who} was trained on none of these images.")
    is_other_data = len(samples) - len(unseen) <= model.last_trained_on / 2
    if not unseen or (is_other_data and not config.unseen_by):
        return samples  # and a finding names those that it has seen
    note = (
        f"{who} was trained on this data, so only its {len(unseen):,} held-out images were used, "
        f"of {len(samples):,}."
    )
    # A model that was trained elsewhere first may have seen those too.
    is_training_part = samples.is_training_part and not model.has_known_past
    return replace(samples.take(unseen), is_training_part=is_training_part).noting(note)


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
    samples: Samples,
    model: Judge,
    steps: Preprocessing,
    config: Config,
    device: torch.device,
    sources: Sequence[Source],
    on_reading: Callable[[list[int], Tensor], None],
) -> Trial:
    def pixels(positions: list[int]) -> Tensor:
        images = placed(samples.take(positions).pixels(steps, model.bounds), device)
        on_reading(positions, images)
        return images

    def expected() -> Expected:
        like = sources[0].classes(sample) if sources else None
        labels = named_classes(samples, config.label_map)
        return Expected([*labels, *(_named_by_goal(config) if labels else [])], like)

    def evidence() -> tuple[Tensor, Truth]:
        positions = samples.across_classes(_EVIDENCE, 0)
        return pixels(positions).flatten(1), truth_of(samples, model, config, positions)

    values = samples.take([0]).pixels(steps, model.bounds).numel()
    sample = pixels(samples.across_classes(sample_size(values), config.seed))
    trial = Trial(sample, config.batch_size, config.mixed_precision, needs_guide=not sources)
    return replace(trial, evidence=evidence, expected=expected)


def _named_by_goal(config: Config) -> list[Label]:
    target: Any = config.target
    target = target.tolist() if hasattr(target, "tolist") else target
    names = [*(target if isinstance(target, list | tuple) else [target]), config.reject_class]
    return [name for name in names if name not in (None, _LEAST_LIKELY)]


@dataclass
class Given(Rowwise):
    """The labels and targets that the user has given. Whatever is missing comes from the logits."""

    labels: Tensor | None
    targets: Tensor | None
    target_name: str | None
    reject: int | None
    note: str | None  # on what was assumed about the labels

    @classmethod
    def of(cls, samples: Samples, classes: Classes, config: Config) -> Given:
        labels, note = None, None
        if samples.labelled:
            indices, note = map_labels(samples, classes, config.label_map)
            labels = torch.tensor(indices)
        targets, name = _targets(config.target, classes, samples)
        return cls(labels, targets, name, _reject(config.reject_class, classes), note)

    def goal(self, logits: Tensor) -> Goal:
        logits = logits.detach().nan_to_num()
        label = logits.argmax(1) if self.labels is None else self.labels.to(logits.device)
        goal = Goal(label, reject=self.reject)
        if self.targets is not None:
            return replace(goal, target=self.targets.to(label))
        if self.target_name == _LEAST_LIKELY:
            return replace(goal, target=goal.others(-logits).argmax(1))
        return goal


def _targets(target: Any, classes: Classes, samples: Samples) -> tuple[Tensor | None, str | None]:
    target = target.tolist() if hasattr(target, "tolist") else target
    if target is None or target == _LEAST_LIKELY:
        return None, target
    if isinstance(target, int | str):
        index = classes.require(target)
        return torch.full((len(samples),), index), classes.short_names[index]
    if isinstance(target, Sequence) and all(isinstance(name, str) for name in target):
        target = [classes.require(name) for name in target]
    each = class_indices(target, samples.given, "targets")
    return torch.tensor([classes.require(each[key]) for key in samples.keys]), PER_IMAGE


def _reject(name: int | str | None, classes: Classes) -> int | None:
    if name is not None and classes.count < 3:
        raise BrittleError(
            "With --reject-class, a model of two classes has no wrong answer left to give. "
            "Leave it out."
        )
    return None if name is None else classes.require(name)
