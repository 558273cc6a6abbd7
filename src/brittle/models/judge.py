"""The judge is the user's real model. It gives every verdict."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from brittle.budgets import Bounds
from brittle.data.preprocessing import Preprocessing
from brittle.errors import BrittleError
from brittle.models.answers import Answers
from brittle.models.preflight import Examined, Trial, first_look, learn_habits


class Judge(ABC):
    """Any classifier, in or outside PyTorch. A subclass only has to `answer`.

    docs/extending.md has an example.
    """

    classes: Sequence[str] | None = None
    preprocessing = Preprocessing()  # turns a picture into its input
    bounds: Bounds = (0.0, 1.0)
    offers_guide = False  # whether `examine` looks for one
    output: str | None = None  # which of several outputs holds the scores
    notes: Sequence[str] = ()  # what had to be assumed in loading it
    trained_on: frozenset[str] = frozenset()  # digests, for a model from `train`
    last_trained_on = 0  # how many of those were in its latest DATA
    has_known_past = False  # whether those are all of the user's images that it has seen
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
        answers = Answers(self.name, self.classes, trial.expected, self.output or trial.output)

        def scores(images: Tensor) -> Any:
            return answers.read(self.answer(images.detach().clone()), len(images))

        look = first_look(trial.scorer(scores), trial, self.classes)
        examined = learn_habits(look, trial, self.bounds)
        if answers.parts:
            reading = replace(examined.scorer.reading, output=_chosen(answers.parts, examined))
            examined = replace(examined, scorer=replace(examined.scorer, reading=reading))
        elif self.output is not None:
            raise BrittleError(f"{self.name} has a single output. Leave --output out.")
        names = answers.classes.names if answers.classes and answers.classes.named else self.classes
        notes = [*answers.notes, *examined.notes]
        if look.scores.shape[1] == 1 and not examined.scorer.reading.probabilities:
            notes.append("The model's one score was read as a logit: above 0 is class 1.")
        return replace(examined, class_names=names, strangers=answers.strangers, notes=notes)


def _chosen(parts: Sequence[str], examined: Examined) -> str:
    """Of several outputs, the one that the preflight has read."""
    return examined.scorer.reading.output or ("logits" if "logits" in parts else parts[0])
