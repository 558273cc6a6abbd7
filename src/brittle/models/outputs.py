"""Finding the class scores in whatever a model returns."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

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


def call_name(func: Any) -> str:
    """One name for `F.relu`, `Tensor.relu_` and an exported graph's `aten.relu.default`."""
    return str(getattr(func, "__name__", "")).split(".")[0].strip("_")


class LastSquash(TorchFunctionMode):
    """Remembers the input of the latest softmax or sigmoid, which no saturation has touched."""

    _latest: tuple[Tensor, Tensor] | None = None

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        before = args[0].clone() if args and call_name(func) in ("softmax", "sigmoid") else None
        after = func(*args, **(kwargs or {}))
        if before is not None:
            self._latest = before, after.detach().clone()
        return after

    def source_of(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The input, and for each row whether `scores` are bit for bit what came of it.

        They are not in an average of several softmaxes, however well those agree.
        """
        if self._latest is None or self._latest[0].numel() != scores.numel():
            return scores, torch.zeros_like(scores[:, :1], dtype=torch.bool)
        before, after = (tensor.reshape(scores.shape).to(scores) for tensor in self._latest)
        return before, (after == scores).all(1, keepdim=True)

    def undo(self, scores: Tensor) -> Tensor:
        """Logits for these probabilities: the originals if they were seen, else logarithms."""
        before, is_source = self.source_of(scores)
        tiny = torch.finfo(scores.dtype).tiny
        rest = (1 - scores + tiny).log() if scores.shape[1] == 1 else 0
        return torch.where(is_source, before, (scores + tiny).log() - rest)


@dataclass(frozen=True)
class Reading:
    """How to turn what a model returns into logits."""

    output: str | None = None  # which of several
    probabilities: bool = False  # whether the scores are those, and not logits
    masks: bool = False  # whether it rules classes out with a logit such as -1e9

    def scores(self, output: Any, count: int) -> Tensor:
        chosen = output if self.output is None else _named_output(output, self.output)
        scores = _class_scores(chosen, count)
        # Always a copy: a captured graph or an inference engine writes into one buffer every time.
        return scores.to(torch.promote_types(scores.dtype, torch.float32), copy=True)

    def logits(self, call: Callable[[], Any], count: int, scale: float) -> Tensor:
        """`call` runs the model on `count` images."""
        if self.probabilities:
            with LastSquash() as squash:
                scores = self.scores(call(), count)
            logits: Tensor = squash.undo(scores)
        else:
            logits = self.scores(call(), count)
        if logits.shape[1] == 1:
            return torch.cat([torch.zeros_like(logits), logits], 1)
        if not self.masks:
            return logits
        # Ruled-out classes come just last, where they upset no loss.
        is_out = ruled_out(logits, scale)
        lowest = logits.detach().masked_fill(is_out, torch.inf).amin(1, keepdim=True)
        return torch.where(is_out, lowest - max(scale, 1.0), logits)


def ruled_out(logits: Tensor, scale: float) -> Tensor:
    """The classes that are too far behind to have got there by anything but a mask."""
    far_behind: Tensor = logits.topk(2).values[:, 1:] - max(5000, 1000 * scale)
    return (logits < far_behind) | logits.isneginf()


def _parts_of(output: Any) -> dict[str, Any]:
    """Everything inside nested tuples and dicts, by its place or key, as in '1' or 'heads.0'."""
    if hasattr(output, "_asdict"):
        output = output._asdict()
    if not isinstance(output, Mapping | tuple | list):
        return {"": output}
    items = output.items() if isinstance(output, Mapping) else enumerate(output)
    return {
        f"{key}.{inner}" if inner else str(key): part
        for key, item in items
        for inner, part in _parts_of(item).items()
    }


def _named_output(output: Any, name: str) -> Any:
    parts = _parts_of(output)
    if name not in parts:
        offered = listing(filter(None, parts)) or "a single tensor; leave --output out"
        raise BrittleError(f"The model has no output {name!r}. It returns: {offered}.")
    return parts[name]


def candidates(output: Any, count: int) -> dict[str, Tensor]:
    """The parts that hold one row of floats for each of `count` images, as [count, scores]."""
    return {
        name: part.reshape(count, -1)
        for name, part in _parts_of(output).items()
        if _is_float(part) and part.dim() > 0 and _has_rows(part, count)
    }


def _class_scores(output: Any, count: int) -> Tensor:
    """[count, scores] from a tensor, tuple, dict or Hugging Face output."""
    if isinstance(output, Mapping):
        output = output.get("logits", output)
    output = getattr(output, "logits", output)
    if isinstance(output, Mapping | tuple | list):
        found = candidates(output, count)
        if len(found) > 1:
            raise SeveralOutputs(found)
        parts = found or _parts_of(output)  # if none will do, the first is refused below
        output = next(iter(parts.values()), output)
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
    return int(in_unit_range(scores)) + int((scores == scores.round()).all())


def in_unit_range(scores: Tensor) -> bool:
    return not ((scores < 0) | (scores > 1)).any()


def _answers(scores: Tensor) -> Tensor:
    if scores.shape[1] > 1:
        return scores.argmax(1)
    return (scores[:, 0] > (0.5 if in_unit_range(scores) else 0.0)).long()


def _is_float(part: Any) -> bool:
    return isinstance(part, Tensor) and part.is_floating_point()


def _has_rows(scores: Tensor, count: int) -> bool:
    """A model that squeezes its output has no row axis for a single image."""
    if count > 1 and scores.shape[:1] != (count,):
        return False
    return sum(size > 1 for size in scores.shape[count > 1 :]) <= 1
