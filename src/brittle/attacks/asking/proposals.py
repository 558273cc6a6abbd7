"""Which turn to ask about next. An answer tells most where the model is most sensitive."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from brittle.attacks.asking.rays import Rays
from brittle.attacks.oracle import Oracle, Rows
from brittle.attacks.transfer import Transfer
from brittle.attacks.views import Views
from brittle.goals import log_odds
from brittle.models.guide import Guide
from brittle.randomness import fork, normal, signs, uniform
from brittle.threats import Ball
from brittle.threats.norms.ball import unit_length

# Spatial frequencies, where 1 is a change of sign at every pixel.
_EDGES = (0.0, 0.15, 0.4, 0.8, 2.0)
# Brightness (0) or colour (1), and the band; the likeliest first. Fine colour seldom counts.
_KINDS = ((0, 2), (1, 1), (0, 3), (0, 1), (1, 0), (1, 2), (0, 0))
_PREFERENCE = 1.5  # the power of a kind's sensitivity that is its weight
_CENTRE = 0.5  # how much the middle of an image counts for more than its corners

_FIRST_STEPS = 10
_CELLS = (3, 7, 14)
_RIVAL_HEAT = 0.5
_AIMED = 0.8  # the share of the guide's loss that is about the judge's own rivals
_MEMORY = 0.8


class Proposals(ABC):
    """For the rows that a search began with. `slot` chooses among those."""

    @abstractmethod
    def next(self, slot: Tensor, rays: Rays, step: int) -> tuple[Tensor, bool]:
        """A direction for each row, and whether it is likelier to help than its opposite."""

    def hear(self, slot: Tensor, logits: Tensor) -> None:  # noqa: B027
        """An answer of the judge's that shows which classes matter."""


class Bands(Proposals):
    """Noise of the kinds that move this model. Models differ a hundredfold in which those are."""

    def __init__(self, ball: Ball, rows: Rows) -> None:
        self._shape, self._keys = ball.image_shape, rows.key
        channels, height, width = self._shape
        down, across = torch.fft.fftfreq(height), torch.fft.rfftfreq(width)
        frequency = 2 * torch.hypot(down[:, None], across)
        band = torch.bucketize(frequency, torch.tensor(_EDGES[1:]), right=True)
        self._masks = F.one_hot(band, len(_EDGES) - 1).to(rows.origin)
        self.kinds = [(c, b) for c, b in _KINDS if c < channels and self._masks[..., b].any()]
        down, across = (torch.linspace(-1, 1, side) for side in (height, width))
        self._window = (-_CENTRE * (down[:, None] ** 2 + across**2)).exp().to(rows.origin)
        self._weights = rows.origin.new_ones(len(rows), 2, len(_EDGES) - 1)

    def of_kind(self, kind: tuple[int, int], salt: int) -> Tensor:
        weights = torch.zeros_like(self._weights)
        weights[:, kind[0], kind[1]] = 1
        return self._noise(weights, fork(self._keys, "kind", *kind, salt))

    def prefer(self, sensitivities: list[Tensor]) -> None:
        """One for each of `kinds`. Where none has moved the model, all count alike."""
        measured = torch.stack(sensitivities, 1)
        shares = (measured / measured.amax(1, keepdim=True)).nan_to_num(1.0, 1.0)
        self._weights.zero_()
        for (colour, band), share in zip(self.kinds, shares.T, strict=True):
            self._weights[:, colour, band] = share**_PREFERENCE

    def next(self, slot: Tensor, rays: Rays, step: int) -> tuple[Tensor, bool]:
        return self._noise(self._weights[slot], fork(self._keys[slot], "noise", step)), False

    def _noise(self, weights: Tensor, keys: Tensor) -> Tensor:
        white = normal(keys, math.prod(self._shape)).view(-1, *self._shape).to(weights)
        spectrum, gains = (
            torch.fft.rfft2(white),
            torch.einsum("nkb,hwb->nkhw", weights, self._masks),
        )
        grey = spectrum.mean(1, keepdim=True)
        shaped = grey * gains[:, :1] + (spectrum - grey) * gains[:, 1:]
        noise: Tensor = torch.fft.irfft2(shaped, self._shape[1:]) * self._window
        return noise.flatten(1)


class Hints(Proposals):
    """Another model's gradients, towards the classes that the judge leans to.

    The two agree in some places and not in others. So between fresh gradients, which are costly,
    come the last one and the ray itself, with their signs turned over in random regions.
    """

    def __init__(self, guide: Guide, ball: Ball, rows: Rows, fresh_every: int) -> None:
        self._guide, self._ball, self._rows, self.fresh_every = guide, ball, rows, fresh_every
        self.views = Views.suited_to(guide, rows.origin, rows.key)
        self._rivals = (rows.goal.others(guide.logits(rows.origin)) / _RIVAL_HEAT).softmax(1)
        self._latest, self._average = torch.zeros_like(rows.origin), torch.zeros_like(rows.origin)

    def first(self, radius: Tensor) -> Rays:
        """What plain transfer would try. It costs no query."""
        slot, total = self._rows.slots(), torch.zeros_like(self._rows.origin)
        for step in range(_FIRST_STEPS):
            total += self._slope(slot, Rays.along(total, radius), -1 - step, self.views)
        self._average = unit_length(total)
        return Rays.along(total, radius)

    def bold(self, slot: Tensor, radius: Tensor, salt: int) -> Rays:
        """A full transfer attack, for rows that have no example to start from."""
        rows = replace(self._rows[slot], key=fork(self._rows.key[slot], salt)).at(radius)
        oracle = Oracle(self._guide, self._ball, rows, stops_early=False)
        return Rays.through(self._ball, rows.origin, Transfer().craft(oracle, rows))

    def direct(self, radius: Tensor) -> Rays:
        """The plain gradient, which is far better where the guide is nearly the judge itself."""
        plain = Views(torch.zeros_like(radius), torch.zeros_like(self.views.mirrors))
        unmoved = Rays.along(torch.zeros_like(self._latest), radius)
        return Rays.along(self._slope(self._rows.slots(), unmoved, 0, plain), radius)

    def trust(self, chosen: Tensor) -> None:
        """For these rows, the plain gradient has proved the better."""
        self.views = Views(self.views.strength * ~chosen, self.views.mirrors & ~chosen)

    def hear(self, slot: Tensor, logits: Tensor) -> None:
        others = self._rows.goal[slot].others(logits)
        self._rivals[slot] = (others / _RIVAL_HEAT).softmax(1).to(self._rivals)

    def next(self, slot: Tensor, rays: Rays, step: int) -> tuple[Tensor, bool]:
        if step % self.fresh_every == 0:
            self._latest[slot] = slope = self._slope(slot, rays, step, self.views[slot])
            self._average[slot] = slope.lerp(self._average[slot], _MEMORY)
            return slope, True
        base = self._latest[slot] + unit_length(self._average[slot]) / 2
        base = rays.way if step % 4 == 2 else base
        cells, shape = _CELLS[step % len(_CELLS)], self._ball.image_shape
        regions = signs(fork(self._rows.key[slot], "regions", step), cells**2).to(base)
        mask = F.interpolate(regions.view(-1, 1, cells, cells), shape[1:], mode="bilinear")
        return (base.view(-1, *shape) * mask).flatten(1), False

    def _slope(self, slot: Tensor, rays: Rays, step: int, views: Views) -> Tensor:
        """From anywhere on the ray, since the whole way counts once the change has shrunk."""
        rows, rivals = self._rows[slot], self._rivals[slot]
        keys = fork(rows.key, "hint", step)
        share = uniform(fork(keys, "share"), 1)[:, 0].to(rays.radius)
        x = rays.at(rays.radius * share).point(self._ball, rows.origin)

        def loss(logits: Tensor, part: slice) -> Tensor:
            goal = rows.goal[part]
            aimed = goal.sign * (goal.own(logits) - (rivals[part] * logits).sum(1))
            return _AIMED * aimed + (1 - _AIMED) * log_odds(logits, goal)

        return views.slope(self._guide, x, loss, keys)
