"""Reading what a model outside PyTorch returns. A label becomes a score of 1 among zeros."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from brittle.data.labels import WORDNET_ID, Classes, imagenet_classes
from brittle.data.samples import Label
from brittle.errors import BrittleError, listing

ANOTHER = "another class"
_USUAL_MOST = 1000  # classes, where nothing says how many there are
_MOST = 100_000


class Expected(NamedTuple):
    """What is known of the classes, for a model that gives labels and does not list them."""

    labels: Sequence[Label] = ()  # those that the data and the goal name
    like: Classes | None = None  # those of a model that is said to have the same


class Answers:
    def __init__(
        self, model: str, names: Sequence[str] | None, expected: Callable[[], Expected]
    ) -> None:
        self.model, self.names, self._expected = model, names, expected
        self.classes: Classes | None = None  # known from the first labels on
        self.notes: list[str] = []
        self.strangers: set[str] = set()  # answers that were taken as ANOTHER
        self._places: dict[Label, int] = {}

    def read(self, answer: Any, count: int) -> Any:
        """Scores, or several sets of them."""
        if isinstance(answer, tuple) and all(np.ndim(part) for part in answer):
            answer = dict(enumerate(answer))
        if isinstance(answer, Mapping):
            arrays = {key: self._array(part) for key, part in answer.items()}
            scores = {k: torch.tensor(a) for k, a in arrays.items() if a.dtype.kind == "f"}
            return scores or self.read(next(iter(arrays.values()), None), count)
        array = self._array(answer)
        if array.ndim > 1 and array.dtype.kind == "f":
            return torch.tensor(array)
        if array.ndim > 1 and array.dtype.kind in "iub" and array.size > count:
            return torch.tensor(array).float()
        labels = self._labels(array.flatten(), count)
        self.classes = self.classes or self._settle(labels)
        return F.one_hot(torch.tensor([*map(self._place, labels)]), self.classes.count).float()

    def _array(self, answer: Any) -> np.ndarray[Any, Any]:
        if isinstance(answer, Tensor):
            answer = answer.detach().cpu()
            answer = answer.float() if answer.dtype == torch.bfloat16 else answer
        try:
            return np.asarray(answer).copy()  # torch takes no negative strides
        except ValueError:
            raise self._unreadable("rows of different lengths") from None

    def _labels(self, array: np.ndarray[Any, Any], count: int) -> list[Label]:
        labels = [item.decode() if isinstance(item, bytes) else item for item in array.tolist()]
        labels = [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels]
        for label in labels:
            if not isinstance(label, int | str):
                raise self._unreadable(f"{label!r:.60}")
        if len(labels) != count:
            raise self._unreadable(f"{len(labels)} labels for {count} images")
        return [label if isinstance(label, str) else int(label) for label in labels]

    def _place(self, label: Label) -> int:
        assert self.classes
        if label not in self._places:
            place, last = self.classes.find(label), self.classes.count - 1
            if self.classes.names[last] == ANOTHER and place in (None, last):
                self.strangers.add(str(label))
                place = last
            if place is None:
                raise self._unreadable(f"{label!r:.60}, which is none of its {last + 1} classes")
            self._places[label] = place
        return self._places[label]

    def _settle(self, answers: list[Label]) -> Classes:
        if self.names is not None:
            return Classes(len(self.names), self.names)
        labels, like = self._expected()
        for known in filter(None, [like, _imagenet(labels)]):
            with suppress(BrittleError):  # a name that is ambiguous there
                named = labels if known.names[-1] == ANOTHER else [*labels, *answers]
                if all(known.find(label) is not None for label in named):
                    return known
        if all(str(label).lstrip("-").isdecimal() for label in [*labels, *answers]):
            names = _numbers([*labels, *answers] if labels else [_USUAL_MOST - 1, *answers])
        elif isinstance(answers[0], int):
            names = self._in_sorted_order(labels, answers)
        else:
            names = self._named(labels, answers)
        is_closed = like and like.count == len(names)
        names = names if is_closed else [*names, ANOTHER]
        return Classes(len(names), names)

    def _in_sorted_order(self, labels: Sequence[Label], answers: list[Label]) -> list[str]:
        names = sorted({str(label) for label in labels})
        if (highest := max(map(int, answers))) >= len(names):
            raise BrittleError(
                f"{self.model} answers with class numbers such as {highest}, but the data has only "
                f"these: {listing(names)}. Name its classes with --classes, or use --label-map."
            )
        self.notes.append(
            "The model names no classes, so they were taken in sorted order, as torchvision "
            f"does: {listing(names)}. If that is wrong, give --classes."
        )
        return names

    def _named(self, labels: Sequence[Label], answers: list[Label]) -> list[str]:
        if all(str(label).isdecimal() for label in labels):
            raise BrittleError(
                f"{self.model} answers with names such as {answers[0]!r:.60}, and the data has "
                "none to match them with. Give all of its classes, in order, with --classes."
            )
        return sorted({str(label) for label in labels})

    def _unreadable(self, what: str) -> BrittleError:
        return BrittleError(
            f"{self.model} answered with {what}. It has to give float scores [N, classes], a "
            "single score as [N, 1], or for each image the index or name of its class."
        )


def _imagenet(labels: Sequence[Label]) -> Classes | None:
    if not any(WORDNET_ID.fullmatch(str(label)) for label in labels):
        return None
    return Classes(len(imagenet_classes()), [name for _, name in imagenet_classes().values()])


def _numbers(labels: Sequence[Label]) -> list[str]:
    if (highest := max(map(int, labels))) >= _MOST:
        raise BrittleError(f"{highest} is too high for a class number. Give --classes.")
    return [str(number) for number in range(max(2, highest + 1))]
