"""The route to a model that can only be asked, and only so often."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from brittle.attacks.oracle import Answer, Oracle, Rows, Search
from brittle.errors import BrittleError
from brittle.goals import Loss, margin
from brittle.models.guide import Guide
from brittle.rows import Rowwise
from brittle.threats import Threat

_UNANIMOUS = 70.0  # a label leads by 87, the logarithm of the least float32, and 7 of 8 by 65


class OutOfQueries(BrittleError):
    pass


@dataclass
class Purse(Rowwise):
    """Each image's queries, and what they have bought."""

    spent: Tensor
    ceiling: Tensor  # what all of its attacks and their verdicts may bring that to
    limit: Tensor  # what the search that is running may
    marks: Tensor  # [images, marks]: rising numbers of queries
    trail: Tensor  # the closest example that had been seen by each

    def pay(self, image: Tensor, cost: int) -> None:
        self.spent.index_add_(0, image, torch.full_like(image, cost))

    def note(self, image: Tensor, distance: Tensor) -> None:
        is_later = self.marks[image] >= self.spent[image, None]
        reached = torch.where(is_later, distance[:, None].to(self.trail), torch.inf)
        self.trail.scatter_reduce_(0, image[:, None].expand_as(reached), reached, "amin")


class Aids(NamedTuple):
    """What an outsider has, beside the model's answers."""

    gives_labels: bool = False  # and no scores
    hints: Guide | None = None  # another model, with the same classes
    # For each row, an image that is thought to meet its goal, or else its own.
    exemplars: Callable[[Rows], Tensor] | None = None


class QueryOracle[ThreatT: Threat](Oracle[ThreatT]):
    """Its guide is the judge. A row that cannot pay is not sent, and reads as the worst failure."""

    def __init__(
        self,
        judge: Guide,
        threat: ThreatT,
        images: Rows,
        logits: Tensor,
        purse: Purse,
        aids: Aids,
        budgets: Sequence[float] | None,
    ) -> None:
        # Of so many queries, some fool a random model by luck, so each has to do it clearly.
        cushion = 0.0 if judge.draws == 1 else _UNANIMOUS if aids.gives_labels else judge.jitter
        super().__init__(
            judge, threat, images, clean=(logits, None), cushion=cushion, budgets=budgets
        )
        self.purse, self.aids = purse, aids
        # Plans follow this, not what an image has left, so they are the same for every image.
        self.allowed = int(purse.marks.max()) // judge.draws

    def left(self, rows: Rows) -> Tensor:
        """How often each row can still ask. A random model is drawn several times for each."""
        return (self.purse.limit - self.purse.spent)[rows.image] // self.guide.draws

    def query(self, rows: Rows, x: Tensor, loss: Loss = margin) -> tuple[Tensor, Tensor]:
        """Logits and loss."""
        logits, value = self.clean_logits[rows.image], torch.full_like(rows.eps, -torch.inf)
        rivals_for_purse = rows.image.bincount()[rows.image]
        if (can_pay := self.left(rows) >= rivals_for_purse).any():
            some, x = (rows, x) if can_pay.all() else (rows[can_pay], x[can_pay])
            self.purse.pay(some.image, self.guide.draws)
            logits[can_pay] = seen = self.guide.logits(self.threat.render(some.origin, x))
            value[can_pay] = self._observe(some, x, seen, loss)
            self.purse.note(some.image, self.best.distance[some.image])
        return logits, value

    def needed_lead(self, logits: Tensor) -> Tensor:
        needed = super().needed_lead(logits)
        return needed - self.guide.jitter if self.aids.gives_labels else needed

    def score(self, rows: Rows, x: Tensor, loss: Loss) -> Tensor:
        return self.query(rows, x, loss)[1]

    def ask(self, rows: Rows, x: Tensor, loss: Loss, blur: Tensor | None = None) -> Answer:
        return self.opening(rows)

    def opening(self, rows: Rows) -> Answer:
        raise BrittleError("A model that can only be asked has no gradient. Use `oracle.score`.")

    def bill(self, rows: Rows, count: int) -> None:
        """Nothing says which of the rows each input is for, so each pays an even share."""
        share = -(-count // len(rows))
        if (self.purse.spent + share > self.purse.limit)[rows.image].any():
            raise OutOfQueries(
                "The attack asks the model more often than --queries allows. Raise that."
            )
        self.purse.pay(rows.image, share)

    def drop_broken[S: Search](self, state: S) -> S:
        is_done = self.broken(state.rows) | (self.left(state.rows) < 1)
        return state[~is_done] if is_done.any() else state
