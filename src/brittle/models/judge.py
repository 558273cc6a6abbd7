"""The judge is the user's real model. It gives every verdict."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from brittle.budgets import Bounds
from brittle.data.preprocessing import Preprocessing
from brittle.errors import BrittleError
from brittle.models.guide import Estimate, Guide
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
        """Scores [N, classes] or class indices [N], for pixels [N, C, H, W] within `bounds`."""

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
        look = first_look(trial.scorer(self._scores), trial, self.classes)
        examined = learn_habits(look, trial, self.bounds)
        guide: Guide = examined.guide
        means = "labels alone, so it was searched at random, which is far weaker"
        if not ((look.scores == 0) | (look.scores == 1)).all():
            guide = Estimate(**vars(examined.scorer), span=self.bounds[1] - self.bounds[0])
            means = "no gradient, so one was estimated from its scores, which is slow and weaker"
        finding = Finding(
            code="masked-gradients",
            message=f"The model gives {means}.",
            advice="Take the robust accuracy as optimistic, and craft on a like model: --source.",
        )
        findings = [finding, *examined.findings]
        return replace(examined, guide=guide, own_guide=guide, findings=findings)

    def _scores(self, images: Tensor) -> Tensor:
        answer = torch.as_tensor(self.answer(images.detach().clone()))
        if answer.is_floating_point():
            return answer
        count = len(self.classes or ())
        if answer.numel() != len(images) or not 0 <= answer.min() <= answer.max() < count:
            raise BrittleError(
                f"{self.name} answers with whole numbers, which have to be one index per image "
                f"into its {count} `classes`. Name them all, or return float scores."
            )
        return F.one_hot(answer.flatten().long(), count).float()
