"""Reading what a model outside PyTorch returns. A label becomes a score of 1 among zeros."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from brittle.data.labels import WORDNET_ID, Classes, imagenet_classes, sorted_order_note
from brittle.data.samples import Label
from brittle.errors import BrittleError, listing, unknown

Array = NDArray[Any]
ANOTHER = "another class"
_USUAL_MOST = 1000  # classes, where nothing says how many there are
_MOST = 100_000


class Expected(NamedTuple):
    """What is known of the classes, for a model that gives labels and does not list them."""

    labels: Sequence[Label] = ()  # those that the data and the goal name
    like: Classes | None = None  # those of a model that is said to have the same


class Answers:
    def __init__(
        self,
        model: str,
        names: Sequence[str] | None,
        expected: Callable[[], Expected],
        output: str | None = None,
    ) -> None:
        self.model, self.names, self._expected, self._output = model, names, expected, output
        self.classes: Classes | None = None  # known from the first labels on
        self.notes: list[str] = []
        self.strangers: set[str] = set()  # answers that were taken as ANOTHER
        self.parts: list[str] = []  # of several outputs, those that may be its answer
        self._places: dict[Label, int] = {}

    def read(self, answer: Any, count: int) -> Any:
        """Scores, or several sets of them."""
        if isinstance(answer, tuple) and all(np.ndim(part) for part in answer):
            answer = dict(enumerate(answer))
        if not isinstance(answer, Mapping):
            return self._scores(self._array(answer), count)
        arrays = {str(key): self._array(part) for key, part in answer.items()}
        if _is_top_k(arrays):
            arrays = {key: a[:, 0] for key, a in arrays.items() if a.dtype.kind != "f"}
        self.parts = self.parts or self._telling_parts(arrays, count)
        return {key: self._scores(arrays[key], count) for key in self.parts}

    def _telling_parts(self, arrays: Mapping[str, Array], count: int) -> list[str]:
        """A label is the model's answer. Scores stand for it only if they bear it out."""
        if self._output is not None:
            if self._output not in arrays:
                raise unknown("output", self._output, arrays)
            return [self._output]
        floats = [key for key, array in arrays.items() if array.dtype.kind == "f"]
        label = next((k for k, a in arrays.items() if k not in floats and a.size == count), None)
        if label is not None:
            labels = self._labels(arrays[label].flatten(), count)
            return [key for key in floats if self._bears_out(arrays[key], labels)] or [label]
        parts = [key for key in floats or arrays if arrays[key].ndim > 1 and arrays[key].size]
        if not parts:
            raise self._unreadable("neither scores nor labels")
        return parts

    def _bears_out(self, scores: Array, labels: list[Label]) -> bool:
        """A single number beside a label is as likely to be its confidence as its score."""
        if scores.shape[:1] != (len(labels),) or scores[0].size < 2:
            return False
        best = scores.reshape(len(labels), -1).argmax(1).tolist()
        if self.names is None:
            return bool(labels == best)
        classes = Classes(len(self.names), self.names)
        return best in ([*map(classes.find, labels)], [classes.find(str(x)) for x in labels])

    def _scores(self, array: Array, count: int) -> Tensor:
        if array.ndim > 1 and array.dtype.kind == "f":
            return torch.tensor(array.astype(np.float64 if array.itemsize > 4 else np.float32, "C"))
        if array.ndim > 1 and array.dtype.kind in "iub" and array.size > count:
            return torch.tensor(array.astype(np.float32, "C"))
        labels = self._labels(array.flatten(), count)
        self.classes = self.classes or self._settle(labels)
        return F.one_hot(torch.tensor([*map(self._place, labels)]), self.classes.count).float()

    def _array(self, answer: Any) -> Array:
        if isinstance(answer, Tensor):
            answer = answer.detach().cpu()
            answer = answer.float() if answer.dtype == torch.bfloat16 else answer
        try:
            return np.asarray(answer)
        except ValueError:
            raise self._unreadable("rows of different lengths") from None

    def _labels(self, array: Array, count: int) -> list[Label]:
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
            name = str(label) if "-1" in self.classes.names else label  # as an SVM's classes are
            place, last = self.classes.find(name), self.classes.count - 1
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
        if "-1" in labels:
            names = sorted({str(label) for label in labels})
        elif all(str(label).lstrip("-").isdecimal() for label in [*labels, *answers]):
            names = _numbers([*labels, *answers] if labels else [_USUAL_MOST - 1, *answers])
            if labels and len(names) > len(_numbers(labels)):
                self.notes.append(
                    f"The model's answers were read as class numbers, though one is {names[-1]} "
                    "and no label is as high. If they are scores, return them as floats."
                )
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
        self.notes.append(sorted_order_note(names))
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


def _is_top_k(arrays: Mapping[str, Array]) -> bool:
    """The best few scores in falling order, and their classes."""
    if len(arrays) != 2:
        return False
    classes, values = sorted(arrays.values(), key=lambda array: array.dtype.kind == "f")
    is_pair = (
        values.dtype.kind == "f" and classes.dtype.kind != "f" and values.shape == classes.shape
    )
    return is_pair and values.ndim == 2 and not (np.diff(values) > 0).any()


def _imagenet(labels: Sequence[Label]) -> Classes | None:
    if not any(WORDNET_ID.fullmatch(str(label)) for label in labels):
        return None
    return Classes(len(imagenet_classes()), [name for _, name in imagenet_classes().values()])


def _numbers(labels: Sequence[Label]) -> list[str]:
    if (highest := max(map(int, labels))) >= _MOST:
        raise BrittleError(f"{highest} is too high for a class number. Give --classes.")
    return [str(number) for number in range(max(2, highest + 1))]
