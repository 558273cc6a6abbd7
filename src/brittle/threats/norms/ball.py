"""The geometry that gradient attacks share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor

from brittle.budgets import check_budgets, even_budgets
from brittle.errors import BrittleError
from brittle.runs.wording import Wording, norm_wording
from brittle.threats.base import Threat

Pace = float | Tensor  # for all rows, or for each


def rescaled(gradient: Tensor) -> Tensor:
    """Each row with its largest entry at 1, so that no later square or sum over- or underflows."""
    largest = gradient.abs().amax(1, keepdim=True)
    return gradient / largest.clamp_min(torch.finfo(gradient.dtype).tiny)


def unit_length(vectors: Tensor) -> Tensor:
    """Each row at L2 length 1, or still 0."""
    vectors = rescaled(vectors)
    return vectors.div_(vectors.norm(dim=1, keepdim=True).clamp_min(1e-12))


def bisect(holds: Callable[[Tensor], Tensor], top: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Per row, bracket the value in [0, top] from which `holds` is true."""
    below, width = torch.zeros_like(top), top
    for _ in range(steps):
        width = width / 2
        below = torch.where(holds(below + width), below, below + width)
    return below, below + width


class Ball(Threat):
    """A norm, and the box of valid pixel values. Its parameters are the changed image itself."""

    order: ClassVar[float]
    # How much of the last direction a search keeps; sparse steps need a longer memory.
    momentum: ClassVar[float] = 0.2
    is_eight_bit = False  # whether an example is what a file can hold of its parameters

    @abstractmethod
    def size(self, delta: Tensor) -> Tensor:
        """The norm of each row."""

    @abstractmethod
    def price(self, origin: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
        """The gain per unit of extra budget at `x`: the dual norm of what can still move."""

    @abstractmethod
    def stride(self, x: Tensor, gradient: Tensor, length: Tensor) -> Tensor:
        """`x` after the steepest step of size `length`, whatever the gradient's scale."""

    @abstractmethod
    def project(self, origin: Tensor, x: Tensor, eps: Tensor) -> Tensor:
        """The point nearest to `x` that is both within `eps` of `origin` and in the box."""

    def unchanged(self, origin: Tensor) -> Tensor:
        return origin

    def render(self, origin: Tensor, parameters: Tensor) -> Tensor:
        if not self.is_eight_bit:
            return parameters
        size = self.size(parameters - origin)
        rounded = self.to_eight_bit(origin, parameters, size)
        # An original that lies between levels may have no file as near as that.
        return torch.where(self.contains(origin, rounded, size)[:, None], rounded, origin)

    def measure(self, origin: Tensor, parameters: Tensor) -> Tensor:
        size = self.size(self.render(origin, parameters) - origin)
        if not self.is_eight_bit:
            return size
        # Float32 would put a change of one level just outside a budget of one level.
        levels = size * (255 / self.span)
        return size.where(
            (levels - levels.round()).abs() > 1e-4, levels.round() * (self.span / 255)
        )

    def in_eight_bits(self) -> Self:
        return self._with(is_eight_bit=True)

    def wording(self) -> Wording:
        return norm_wording(self.name, (self.low, self.high), self.shape)

    def check(self, budgets: Sequence[float]) -> None:
        check_budgets(budgets, self.name, (self.low, self.high))
        if self.is_eight_bit and any(0 < eps < 0.999 * self.span / 255 for eps in budgets):
            raise BrittleError(
                "An 8-bit file cannot change by less than one level, so a smaller budget tests "
                f"nothing. With --through, give budgets from {self.span:g}/255."
            )

    def budgets_to_show(self, distances: Sequence[float]) -> list[float]:
        """Even steps that cover all but the farthest few."""
        largest = distances[int(0.98 * len(distances))] if distances else self.span / 32
        return even_budgets(largest, self.name, (self.low, self.high))

    def random_inside(self, origin: Tensor, eps: Tensor, keys: Tensor) -> Tensor:
        """A random start. In many dimensions, nearly all of a ball lies at its surface."""
        return self.random(origin, eps, keys)

    def advance(self, origin: Tensor, x: Tensor, way: Tensor, eps: Tensor, pace: Pace) -> Tensor:
        """One projected step of a search along `way`; at `pace` 1 it is as long as the budget."""
        return self.project(origin, self.stride(x, self.movable(x, way), pace * eps), eps)

    def wall(self, x: Tensor, direction: Tensor) -> Tensor:
        """Every value moved to the side of the box that `direction` points at."""
        return self.clip(x.add(direction.sign(), alpha=2 * self.span))

    def room(self, x: Tensor, direction: Tensor) -> Tensor:
        """How far each value can move in `direction`."""
        return self.wall(x, direction).sub_(x).abs_()

    def movable(self, x: Tensor, gradient: Tensor) -> Tensor:
        """The gradient without the values that it only presses against the box."""
        return self.room(x, gradient).sign_().mul_(gradient)

    def diameter(self, values: int) -> float:
        """The budget that allows any image at all."""
        return float(self.span * values ** (1 / self.order)) if self.order else float(values)

    def allowance(self, eps: Tensor) -> Tensor:
        return eps * (1 + 1e-5) + 2.0**-23 * max(abs(self.low), abs(self.high))

    def contains(self, origin: Tensor, x: Tensor, eps: Tensor) -> Tensor:
        """Whether each row is finite, within its budget and in the box."""
        return self.in_range(x) & (self.size(x - origin) <= self.allowance(eps))

    def usable(self, radius: Tensor, values: int) -> Tensor:
        """The nearest radius that lets something change, and that the box has room for."""
        return radius.clamp(1e-7 * self.span, self.diameter(values))

    def faintest(self, values: int) -> float:
        """About the least that an 8-bit file can hold of a change spread over all values."""
        return 0.0

    def just_under(self, distance: Tensor) -> Tensor:
        """The largest budget that would be a worthwhile improvement on `distance`."""
        return distance * 0.9995

    def eight_bit_budget(self, eps: Tensor) -> Tensor:
        """The smallest budget from `eps` upwards that an 8-bit file can use in full."""
        return eps

    def eight_bit_cost(self, delta: Tensor) -> Tensor:
        """A least size for an 8-bit change that does as much as the best change `delta`."""
        return self.size(delta)

    def to_eight_bit(self, origin: Tensor, x: Tensor, eps: Tensor) -> Tensor:
        """An 8-bit point near `x` that spends as much of `eps` as fits.

        Plain rounding would erase a change spread thinly over many values. Here the values
        that are closest to their next level outwards go there, until the budget is used up.
        """
        start = self.to_levels(origin).round()
        moved = self.to_levels(x) - self.to_levels(origin)

        def rounded(threshold: Tensor) -> Tensor:
            steps = (moved.abs() - threshold[:, None]).ceil().clamp_min(0)
            return self.from_levels((start + moved.sign() * steps).clamp(0, 255))

        def fits(threshold: Tensor) -> Tensor:
            return self.size(rounded(threshold) - origin) <= self.allowance(eps)

        return rounded(bisect(fits, torch.ones_like(eps), 10)[1])
