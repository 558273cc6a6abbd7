"""The attacks' only route to the model. It keeps each image's best example."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from brittle.attacks.backlog import MOST_STEPS, Backlog, Points
from brittle.attacks.best import Best
from brittle.goals import Goal, Loss, log_odds
from brittle.models.guide import Guide
from brittle.randomness import image_keys
from brittle.rows import Rowwise
from brittle.threats import Ball, Threat

# Bfloat16 keeps a pixel to about one 8-bit level, so it cannot see a change that is hardly larger.
_LEAST_COARSE_CHANGE = 1.5 / 255


@dataclass
class Rows(Rowwise):
    """Problems to solve. Several rows may share an image, each with its own rival class."""

    image: Tensor
    origin: Tensor
    eps: Tensor
    goal: Goal
    key: Tensor

    @classmethod
    def of(cls, x: Tensor, goal: Goal, seed: int, eps: float = 0.0) -> Rows:
        """One row for each of the flat images `x`."""
        image = torch.arange(len(x), device=x.device)
        return cls(image, x, x.new_full((len(x),), eps), goal, image_keys(x, seed))

    def at(self, eps: float | Tensor) -> Rows:
        return replace(self, eps=torch.zeros_like(self.eps) + eps)

    def __len__(self) -> int:
        return len(self.image)

    def slots(self) -> Tensor:
        return torch.arange(len(self), device=self.image.device)


@dataclass
class Search(Rowwise):
    """An attack's running state. `slot` is each row's place among those it started with."""

    rows: Rows
    slot: Tensor
    x: Tensor


@dataclass
class Moving(Search):
    velocity: Tensor


class Answer(NamedTuple):
    logits: Tensor
    value: Tensor
    gradient: Tensor


class Tried(NamedTuple):
    """What chance has done to every image at one strength."""

    size: float
    lead: Tensor
    success: Tensor


@dataclass
class _Sighting(Points):
    goal: Goal
    logits: Tensor

    def kept(self) -> Self:
        return replace(super().kept(), logits=self.logits.clone())


class _Books(NamedTuple):
    best: Best
    errors: Best  # in a targeted run, landing on a third class is a miss but still an error
    asked: Tensor
    answered: Tensor  # with finite scores


class Oracle[ThreatT: Threat]:
    """An attack's `x` are the threat's parameters. In a ball, they are the image itself."""

    def __init__(
        self,
        guide: Guide,
        threat: ThreatT,
        images: Rows,
        *,
        clean: tuple[Tensor, Tensor | None] | None = None,
        stops_early: bool = True,
        cushion: float = 0.0,
        coarse: Guide | None = None,
        budgets: Sequence[float] | None = None,
    ) -> None:
        """`clean` holds the images' logits and, if it was taken, their log-odds gradient.

        Without `stops_early` no row ever counts as broken, so attacks take every step.
        `cushion` adds to the lead that a success needs. `coarse` is the same model in a lower
        precision, for gradients. `budgets` are the run's, for a search that serves them all.
        """
        self.budgets, self.tried = budgets, list[Tried]()
        self.guide, self.threat, self.images = guide, threat, images
        self.stops_early, self.cushion, self.coarse = stops_early, cushion, coarse
        unchanged = threat.unchanged(images.origin)
        best = Best(unchanged)
        errors = best if images.goal.target is None else Best(unchanged)
        self._books = _Books(best, errors, *images.eps.new_zeros(2, len(images)))
        self._sightings = Backlog[_Sighting]()
        # Each image's largest gradient entry, or -1 while none has been asked for.
        self.steepest = torch.full_like(images.eps, -1)
        # Images that scores alone broke after gradients had failed.
        self.fell_to_scores = torch.zeros_like(images.eps, dtype=torch.bool)
        self._clean = clean
        self._steps = 0

    @property
    def best(self) -> Best:
        return self._up_to_date().best

    @property
    def errors(self) -> Best:
        return self._up_to_date().errors

    @property
    def asked(self) -> Tensor:
        return self._up_to_date().asked

    @property
    def not_finite(self) -> Tensor:
        return self.asked - self._books.answered

    @cached_property
    def clean_logits(self) -> Tensor:
        return self._clean[0] if self._clean else self.guide.logits(self.images.origin)

    def opening(self, rows: Rows) -> Answer:
        """The log-odds and its gradient at the clean images: one pass for every budget."""
        logits, gradient = self._clean or (None, None)
        if logits is None or gradient is None:
            images = self.images
            logits, gradient = self._clean = _run(self.guide, images.goal, images.origin, log_odds)
        logits, gradient = logits[rows.image], gradient[rows.image]
        return Answer(logits, log_odds(logits, rows.goal), self._usable(rows, gradient))

    def linear_distance(self: Oracle[Ball], rows: Rows) -> Tensor:
        """How far the goal would be if the model were linear; infinite without a gradient."""
        logits, _, gradient = self.opening(rows)
        price = self.threat.price(rows.origin, rows.origin, gradient)
        distance = rows.goal.lead(logits).abs() / price
        return distance.nan_to_num(torch.inf, torch.inf).to(rows.eps.dtype)

    def aims(self, rows: Rows, count: int) -> list[Rows]:
        """The rows steered at each of their `count` best wrong classes, or as they are if aimed."""
        if not count or rows.goal.target is not None:
            return [rows]
        ranked = rows.goal.best_rivals(self.clean_logits[rows.image], count)
        return [replace(rows, goal=rows.goal.towards(rival)) for rival in ranked.T]

    def ask(self, rows: Rows, x: Tensor, loss: Loss, blur: Tensor | None = None) -> Answer:
        """The loss and its gradient, with the model's activations blurred by `blur` per row."""
        x = self.threat.render(rows.origin, x)  # in a ball that is `x`, or else its 8-bit file
        if self.coarse:
            logits, gradient = self._mixed(self.coarse, rows, x, loss, blur)
        else:
            logits, gradient = _run(self.guide, rows.goal, x, loss, blur)
        value = self._observe(rows, x, logits, loss)
        return Answer(logits, value, self._usable(rows, gradient))

    def score(self, rows: Rows, x: Tensor, loss: Loss) -> Tensor:
        """The loss alone, for one forward pass."""
        logits = self.guide.logits(self.threat.render(rows.origin, x))
        return self._observe(rows, x, logits, loss)

    def bill(self, rows: Rows, count: int) -> None:
        """For `count` inputs about these rows that go straight to the guide."""

    def needed_lead(self, logits: Tensor) -> Tensor:
        """Twice what the verifier asks for, since attacks may be running on a tuned copy."""
        return self.guide.margin(logits, times=2, plus=self.guide.jitter + self.cushion)

    def broken(self, rows: Rows) -> Tensor:
        distance = self.best.distance[rows.image]
        return (distance < torch.inf) & (distance <= self.threat.allowance(rows.eps))

    def forget(self, images: Tensor) -> None:
        self.best.distance[images] = self.errors.distance[images] = torch.inf

    def drop_broken[S: Search](self, state: S) -> S:
        self._steps += 1
        # Off the CPU, finding out which rows are finished stalls the device, so it is done seldom.
        if not self.stops_early or (not state.x.is_cpu and self._steps % MOST_STEPS):
            return state
        broken = self.broken(state.rows)
        return state[~broken] if broken.any() else state

    def outcome(self, rows: Rows, state: Search | None = None) -> Tensor:
        """For each row its example if it is broken, else where the search ended."""
        x = self.threat.unchanged(rows.origin)
        x = x if state is None else x.index_copy(0, state.slot, state.x)
        return torch.where(self.broken(rows)[:, None], self.best.x[rows.image], x)

    def _mixed(
        self, coarse: Guide, rows: Rows, x: Tensor, loss: Loss, blur: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """In the low precision only where its rounding cannot matter."""
        change = (x - rows.origin).square().mean(1).sqrt()
        is_large = change >= _LEAST_COARSE_CHANGE * self.threat.span
        logits, gradient = self.clean_logits[rows.image], torch.empty_like(x)
        for model, chosen in ((coarse, is_large), (self.guide, ~is_large)):
            if chosen.any():
                haze = None if blur is None else blur[chosen]
                answer = _run(model, rows.goal[chosen], x[chosen], loss, haze)
                logits[chosen], gradient[chosen] = answer
        is_far = rows.goal.untargeted().lead(logits) < -2 * coarse.margin(logits)
        if (close_call := is_large & ~is_far).any():
            logits[close_call] = self.guide.logits(x[close_call])
        return logits, gradient

    def _observe(self, rows: Rows, x: Tensor, logits: Tensor, loss: Loss) -> Tensor:
        if self._sightings.add(_Sighting(rows.image, x, rows.goal.bare(), logits)):
            self._up_to_date()
        return loss(logits, rows.goal).nan_to_num(-torch.inf, -torch.inf, -torch.inf).to(x.dtype)

    def _up_to_date(self) -> _Books:
        best, errors, asked, answered = books = self._books
        if (seen := self._sightings.take()) is None:
            return books
        needed = self.needed_lead(seen.logits)
        if self.stops_early:
            self._offer(best, seen, seen.goal.lead(seen.logits) > needed)
        if self.stops_early and errors is not best:
            self._offer(errors, seen, seen.goal.untargeted().lead(seen.logits) > needed)
        asked.index_add_(0, seen.image, asked.new_ones(len(needed)))
        answered.index_add_(0, seen.image, (needed < torch.inf).to(answered.dtype))
        return books

    def _offer(self, best: Best, seen: _Sighting, success: Tensor) -> None:
        if seen.x.is_cpu:  # where a look at the result costs nothing
            if not success.any():
                return
            seen, success = seen[success], success[success]
        size = self.threat.measure(self.images.origin[seen.image], seen.x)
        best.offer(seen.image, seen.x, size.where(success, torch.inf))

    def _usable(self, rows: Rows, gradient: Tensor) -> Tensor:
        gradient = gradient.nan_to_num(0.0, 0.0, 0.0)
        self.steepest.scatter_reduce_(0, rows.image, gradient.abs().amax(1), "amax")
        return gradient


def _run(
    model: Guide, goal: Goal, x: Tensor, loss: Loss, blur: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return model.gradient(x, lambda logits, part: loss(logits, goal[part]), blur)
