"""Finding the class scores in whatever a model returns."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from brittle.errors import BrittleError, listing

# The labels of some images as indices for a model with so many classes, or None if there are none.
# It raises BrittleError if the labels or the class names rule that count out.
Truth = Callable[[int], list[int] | None]


class SeveralOutputs(BrittleError):
    def __init__(self, outputs: Mapping[str, Tensor]) -> None:
        widths = listing(f"{name} has {scores.shape[1]}" for name, scores in outputs.items())
        super().__init__(
            f"The model has several outputs that could be its class scores ({widths} values), and "
            "neither labels nor class names settle which. Name one with --output."
        )


def parts_of(output: Any) -> dict[str, Any]:
    """Everything inside nested tuples and dicts, by its place or key, as in '1' or 'heads.0'."""
    if hasattr(output, "_asdict"):
        output = output._asdict()
    if not isinstance(output, Mapping | tuple | list):
        return {"": output}
    items = output.items() if isinstance(output, Mapping) else enumerate(output)
    return {
        f"{key}.{inner}" if inner else str(key): part
        for key, item in items
        for inner, part in parts_of(item).items()
    }


def named_output(output: Any, name: str) -> Any:
    parts = parts_of(output)
    if name not in parts:
        offered = listing(filter(None, parts)) or "a single tensor; leave --output out"
        raise BrittleError(f"The model has no output {name!r}. It returns: {offered}.")
    return parts[name]


def candidates(output: Any, count: int) -> dict[str, Tensor]:
    """The parts that hold one row of floats for each of `count` images, as [count, scores]."""
    return {
        name: part.reshape(count, -1)
        for name, part in parts_of(output).items()
        if _is_float(part) and part.dim() > 0 and _has_rows(part, count)
    }


def class_scores(output: Any, count: int) -> Tensor:
    """[count, scores] from a tensor, tuple, dict or Hugging Face output."""
    if isinstance(output, Mapping):
        output = output.get("logits", output)
    output = getattr(output, "logits", output)
    if isinstance(output, Mapping | tuple | list):
        found = candidates(output, count)
        if len(found) > 1:
            raise SeveralOutputs(found)
        output = next(iter((found or parts_of(output)).values()), output)
    if not _is_float(output):
        kind = output.dtype if isinstance(output, Tensor) else type(output).__name__
        raise BrittleError(
            f"The model returns {kind}, not class scores. Make it return a float tensor "
            "[images, classes], alone or in a tuple or dict."
        )
    if not _has_rows(output, count):
        raise BrittleError(
            f"The model turns {count} images into scores of shape {list(output.shape)}. "
            "Make it return one row of class scores per image."
        )
    scores: Tensor = output.reshape(count, -1)
    return scores


def choose_output(outputs: Mapping[str, Tensor], truth: Truth) -> str:
    """The one that the classes allow and that the labels clearly bear out."""
    answers: dict[str, Tensor] = {}
    right: dict[str, Tensor] = {}
    for name, scores in sorted(outputs.items(), key=lambda item: _coarseness(item[1])):
        try:
            labels = truth(max(2, scores.shape[1]))
        except BrittleError:
            continue
        answer = _answers(scores.cpu())
        alike = (other for other in answers if outputs[other].shape == scores.shape)
        if any(torch.equal(answer, answers[other]) for other in alike):
            continue  # such as logits and their probabilities
        answers[name] = answer
        if labels is not None:
            right[name] = answer == torch.tensor(labels)
    if len(answers) == 1:
        return next(iter(answers))
    for name in right:
        if all(clearly_better(right[name], right[other]) for other in right if other != name):
            return name
    raise SeveralOutputs(outputs)


def clearly_better(right: Tensor, other: Tensor, deviations: float = 1.7) -> bool:
    """A sign test on the images where the two differ. Three to none is the least that will do."""
    wins, losses = int((right & ~other).sum()), int((other & ~right).sum())
    return wins - losses > deviations * math.sqrt(wins + losses)


def _coarseness(scores: Tensor) -> int:
    """Of outputs that agree, logits are of more use than probabilities, and those than a label."""
    return int(_in_unit_range(scores)) + int((scores == scores.round()).all())


def _in_unit_range(scores: Tensor) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())


def _answers(scores: Tensor) -> Tensor:
    if scores.shape[1] > 1:
        return scores.argmax(1)
    return (scores[:, 0] > (0.5 if _in_unit_range(scores) else 0.0)).long()


def _is_float(part: Any) -> bool:
    return isinstance(part, Tensor) and part.is_floating_point()


def _has_rows(scores: Tensor, count: int) -> bool:
    """A model that squeezes its output has no row axis for a single image."""
    if count > 1 and scores.shape[:1] != (count,):
        return False
    return sum(size > 1 for size in scores.shape[count > 1 :]) <= 1
