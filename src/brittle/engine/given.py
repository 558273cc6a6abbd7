"""The labels and targets that the user has given, from which each image gets its `Goal`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from brittle.config import Config
from brittle.data.in_memory import class_indices
from brittle.data.labels import Classes, map_labels
from brittle.data.samples import Samples
from brittle.errors import BrittleError
from brittle.goals import Goal
from brittle.rows import Rowwise
from brittle.runs.schema import PER_IMAGE

_LEAST_LIKELY = "least-likely"


@dataclass
class Given(Rowwise):
    """Whatever is missing here comes from the clean logits."""

    labels: Tensor | None
    targets: Tensor | None
    target_name: str | None
    reject: int | None
    note: str | None  # on what was assumed about the labels

    @classmethod
    def of(cls, samples: Samples, classes: Classes, config: Config) -> "Given":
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
