"""Class scores from inside a model, before a softmax, a vote or another step hides them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from brittle.models.outputs import call_name
from brittle.models.scorer import Scorer
from brittle.models.torch.neighbours import Neighbours

_HEADS = {"linear", "addmm", "matmul", "mm", "einsum", "cdist"}
# Calls that choose by comparing. On class scores they decide; on hidden units they make jumps.
_CHOICES = {
    "topk", "kthvalue", "sort", "argsort", "argmax", "argmin", "max", "min", "amax", "amin",
    "median", "gt", "ge", "lt", "le",
}  # fmt: skip
# How far the model's answer has to stand out in a source, in standard deviations of its scores.
_LEAST_AGREEMENT = 0.3
_MOST_MEMBERS_ALONE = 3
# The lead, as a share of the logits' scale, of an answer that the inner scores disagree with.
_OVERRULING_LEAD = 0.005


class Listener(TorchFunctionMode):
    """Collects the sources of a pass: tensors of class scores that no other such has led to."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes, self.neighbours = classes, Neighbours(classes)
        self.sources: list[Tensor] = []
        self.has_chosen = self.has_decided = False  # by comparing any values; class scores

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result, name = func(*args, **(kwargs or {})), call_name(func)
        given = [z for z in tree_leaves(args) if isinstance(z, Tensor)]
        if name in _CHOICES and given and given[0].requires_grad and given[0].dim() > 1:
            self.has_chosen = True
            self.has_decided |= self._fits(given[0])
        if (votes := self.neighbours.see(name, given, result)) is not None:
            self.sources.append(votes)
        if not isinstance(result, Tensor) or not result.is_floating_point() or not given:
            return result
        if name == "linear" and self.classes == 2 and result.shape[-1] == 1:
            self.sources.append(torch.cat([torch.zeros_like(result), result], -1))
        elif self._fits(result) and (name in _HEADS or not any(map(self._fits, given))):
            self.sources.append(result.clone())  # the model may go on to change it in place
        return result

    def _fits(self, z: Tensor) -> bool:
        shape = z.shape[:2] if z.shape[2:] == (1, 1) else z.shape
        return len(shape) in (2, 3) and shape[-1] == self.classes


class Member(NamedTuple):
    place: int  # among the sources
    weight: float  # brings it to the model's own scale; negative for distances
    copies_first: bool  # where it scores several copies of each image, how its rows are ordered

    def scores(self, sources: list[Tensor], count: int, classes: int) -> Tensor:
        source = sources[self.place].float()
        if self.copies_first:
            return self.weight * source.reshape(-1, count, classes).mean(0)
        return self.weight * source.reshape(count, -1, classes).mean(1)


@dataclass(frozen=True)
class Tap:
    """Answers with the mean of `members`, moved just enough to pick the model's own class."""

    members: tuple[Member, ...]
    sources: int  # how many a pass has
    classes: int

    def into(self, model: Scorer) -> Callable[[Tensor], Tensor]:
        return partial(self._answer, model)

    def _answer(self, model: Scorer, images: Tensor) -> Tensor:
        judged, heard = listen(model, images, self.classes)
        if len(heard.sources) != self.sources or not all(
            _has_rows(heard.sources[member.place], judged) for member in self.members
        ):
            return judged  # the model has gone another way this time
        each = [member.scores(heard.sources, *judged.shape) for member in self.members]
        return _agreeing(torch.stack(each).mean(0), judged.detach(), model)


def listen(model: Scorer, images: Tensor, classes: int) -> tuple[Tensor, Listener]:
    """The model's logits, and what was heard on the way to them."""
    heard = Listener(classes)

    def answer() -> Any:
        with heard:
            return model.answer(images)

    return model.reading.logits(answer, len(images), model.scale), heard


def taps(heard: Listener, logits: Tensor, scale: float) -> list[Tap]:
    """All sources that bear on the answer together, then a few alone."""
    found = (_member(heard.sources, place, logits, scale) for place in range(len(heard.sources)))
    members = tuple(member for member in found if member)
    groups = [members] if members else []
    if 1 < len(members) <= _MOST_MEMBERS_ALONE:
        groups += [(member,) for member in members]
    return [Tap(group, len(heard.sources), logits.shape[1]) for group in groups]


def is_output(tap: Tap, heard: Listener, logits: Tensor) -> bool:
    """Whether it is only the model's own logits again, up to a scale and a shift."""
    inner = tap.members[0].scores(heard.sources, *logits.shape)
    is_same = torch.allclose(_on_one_scale(inner), _on_one_scale(logits), atol=0.01)
    return len(tap.members) == 1 and is_same


def _member(sources: list[Tensor], place: int, logits: Tensor, scale: float) -> Member | None:
    if not sources[place].requires_grad or not _has_rows(sources[place], logits):
        return None
    # Copies of one image score alike, so the right order averages the least away.
    orders = [Member(place, 1.0, copies_first) for copies_first in (False, True)]
    member = max(
        orders,
        key=lambda m: float(m.scores(sources, *logits.shape).detach().var(0, correction=0).sum()),
    )
    scores = member.scores(sources, *logits.shape).detach()
    agreement = float(_standardised(scores).gather(1, logits.argmax(1, keepdim=True)).nanmean())
    if not abs(agreement) > _LEAST_AGREEMENT:
        return None
    weight = scale / 4 / float(scores.std(1).nanmean())
    return member._replace(weight=weight if agreement > 0 else -weight)


def _has_rows(source: Tensor, logits: Tensor) -> bool:
    return source.numel() % logits.numel() == 0


def _standardised(scores: Tensor) -> Tensor:
    scores = scores.detach().float()
    return (scores - scores.mean(1, keepdim=True)) / scores.std(1, correction=0, keepdim=True)


def _on_one_scale(scores: Tensor) -> Tensor:
    """For all images together: each on its own, any two scores would look alike."""
    centred = scores.detach().float() - scores.detach().float().mean(1, keepdim=True)
    return centred / centred.std()


def _agreeing(inner: Tensor, judged: Tensor, model: Scorer) -> Tensor:
    """An attack then claims a success exactly where the verifier will find one."""
    (first, second), winner = judged.topk(2).values.unbind(1), judged.argmax(1, keepdim=True)
    others = inner.detach().scatter(1, winner, -torch.inf).amax(1)
    lead = inner.detach().gather(1, winner)[:, 0] - others
    wanted = torch.where(lead > 0, lead, _OVERRULING_LEAD * model.scale)
    wanted = wanted * (first - second > 2 * model.margin(judged))  # a tie stays one
    unanswered = 0 * judged.sum(1, keepdim=True)  # NaN where the model's own answer is
    return inner.scatter_add(1, winner, (wanted - lead)[:, None].to(inner)) + unanswered
