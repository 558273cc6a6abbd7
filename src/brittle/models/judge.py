"""The judge is the user's real model. It gives every verdict."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brittle.budgets import Bounds
from brittle.data.preprocessing import Preprocessing
from brittle.errors import BrittleError
from brittle.models.guide import Estimate
from brittle.models.preflight import Examined, Trial, first_look, learn_habits
from brittle.runs.schema import Finding


class Judge(ABC):
    """Any classifier, in or outside PyTorch. A subclass only has to `answer`.

    docs/extending.md has an example.
    """

    classes: Sequence[str] | None = None
    preprocessing = Preprocessing()  # turns a picture into its input
    bounds: Bounds = (0.0, 1.0)
    notes: Sequence[str] = ()  # what had to be assumed in loading it
    trained_on: frozenset[str] = frozenset()  # digests, for a model from `train`
    recipe: dict[str, Any] | None = None  # the MODEL string and options that load it again

    @cached_property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def answer(self, images: Tensor) -> Any:
        """Scores [N, classes] or N class indices or names, for pixels [N, C, H, W] in `bounds`."""

    def digest(self) -> str:
        """Of its weights, if it knows them. A replay notices other changes."""
        return ""

    def home(self) -> torch.device | None:
        """Where it wants its input, if it minds."""
        return None

    def borrowed(self, device: torch.device | None = None) -> AbstractContextManager[None]:
        """Ready to answer on `device` inside, and exactly as it was afterwards."""
        return nullcontext()

    def examine(self, trial: Trial) -> Examined:
        """Try it on a few images. Override this to offer a guide with gradients."""
        if not isinstance(self.classes, list | tuple | None):
            raise BrittleError(f"{self.name}.classes has to be a list of names.")
        look = first_look(trial.scorer(self._scores), trial, self.classes)
        examined = learn_habits(look, trial, self.bounds)
        if ((look.scores == 0) | (look.scores == 1)).all():
            examined = replace(examined, notes=[])  # it has no probabilities to speak of
            means = "labels alone, so it can only be searched at random, which is far weaker"
        else:
            guide = Estimate(**vars(examined.scorer), span=self.bounds[1] - self.bounds[0])
            examined = replace(examined, guide=guide, own_guide=guide)
            means = "no gradient, so one has to be estimated from its scores, which is weaker"
        finding = Finding(
            code="masked-gradients",
            message=f"The model gives {means}.",
            advice="Take the robust accuracy as optimistic: someone with its weights does better.",
        )
        return replace(examined, findings=[finding, *examined.findings])

    def _scores(self, images: Tensor) -> Tensor:
        answer = self.answer(images.detach().clone())
        answer = np.asarray(answer.detach().cpu() if isinstance(answer, Tensor) else answer)
        if answer.ndim == 2 and answer.dtype.kind == "f":
            return torch.from_numpy(answer.copy())
        names = list(self.classes or ())
        choices = names if answer.dtype.kind in "UO" else range(len(names))
        marks = answer.reshape(-1, 1) == np.array(choices)
        if len(marks) != len(images) or not marks.any(1).all():
            raise BrittleError(
                f"{self.name} has to answer with float scores [N, classes], or for each image with "
                f"the index or name of one of its {len(names)} `classes`."
            )
        return torch.from_numpy(marks).float()
