"""Square: random search on scores alone (Andriushchenko et al. 2020, arXiv 1912.00049)."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache, lru_cache

import torch
from torch import Tensor

from brittle.attacks.base import Attack
from brittle.attacks.oracle import Oracle, Rows, Search
from brittle.goals import margin
from brittle.randomness import as_salt, fork, signs, uniform
from brittle.threats import Ball
from brittle.threats.norms.ball import unit_length

# The share of the image that a window covers halves after each of these steps.
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
_STEPS_PER_THROW = 64  # throwing one step's dice takes longer than a pass through a small model


@dataclass
class Walk(Search):
    value: Tensor
    dice: Tensor | None = None  # [rows, steps, dice], for the next few steps


@dataclass(frozen=True)
class Square(Attack):
    """Change one square window at a time, and keep the change if the margin improves.

    It needs no gradient, so it is the check on models that hide theirs. L∞ and L2.
    """

    name = "square"
    norms = ("linf", "l2")
    stops_at_boundary = True
    needs_gradient = False
    steps: int = 5000
    first_share: float = 0.8

    def craft(self, oracle: Oracle[Ball], rows: Rows) -> Tensor:
        return oracle.outcome(rows, self.walk(oracle, self.begin(oracle, rows), range(self.steps)))

    def begin(self, oracle: Oracle[Ball], rows: Rows) -> Walk:
        start = _stripes if oracle.threat.name == "linf" else _tiles
        x = oracle.threat.clip(rows.origin + start(rows, oracle.threat.image_shape))
        return Walk(rows, rows.slots(), x, oracle.score(rows, x, margin))

    def walk(self, oracle: Oracle[Ball], state: Walk, steps: range) -> Walk:
        shape = oracle.threat.image_shape
        propose = _repaint if oracle.threat.name == "linf" else _move_mass
        for number, step in enumerate(steps):
            state = oracle.drop_broken(state)
            if not len(state.rows):
                break
            if state.dice is None or not number % _STEPS_PER_THROW:
                state.dice = _dice(state.rows, steps[number:][:_STEPS_PER_THROW], 5 + shape[0])
            share = self.first_share / 2 ** bisect_left(_HALVINGS, step)
            side = max(1, round(math.sqrt(share * shape[1] * shape[2])))
            x = propose(oracle.threat, state, shape, side, state.dice[:, number % _STEPS_PER_THROW])
            value = oracle.score(state.rows, x, margin)
            # Ties are accepted, so the walk drifts across flat regions instead of halting.
            state.x = torch.where((value >= state.value)[:, None], x, state.x)
            state.value = state.value.maximum(value)
        return state


def _dice(rows: Rows, steps: range, count: int) -> Tensor:
    salts = rows.key.new_tensor([as_salt(f"square {step}") for step in steps])
    return uniform(fork(rows.key[:, None], salts).flatten(), count).view(len(rows), -1, count)


def _window(shape: tuple[int, ...], side: int, dice: Tensor) -> Tensor:
    """Flat indices [rows, channels × side²] of a square placed by two dice per row."""
    _, height, width = shape
    top = (dice[:, :1] * (height - side + 1)).long()
    left = (dice[:, 1:2] * (width - side + 1)).long()
    return left.add_(top, alpha=width) + _window_in_the_corner(shape, side, dice.device)


@lru_cache(1)
def _window_in_the_corner(shape: tuple[int, ...], side: int, device: torch.device) -> Tensor:
    return torch.arange(math.prod(shape), device=device).view(shape)[:, :side, :side].flatten()


def _stripes(rows: Rows, shape: tuple[int, ...]) -> Tensor:
    channels, height, width = shape
    columns = signs(fork(rows.key, "stripes"), channels * width).view(-1, channels, 1, width)
    return columns.expand(-1, -1, height, -1).flatten(1) * rows.eps[:, None]


def _repaint(threat: Ball, state: Walk, shape: tuple[int, ...], side: int, dice: Tensor) -> Tensor:
    """L∞: set each channel of the window to +ε or −ε."""
    side = min(side, *shape[1:])
    window = _window(shape, side, dice)
    paint = (dice[:, 5:] - 0.5).sign() * state.rows.eps[:, None]
    paint = paint.repeat_interleave(side * side, 1)
    origin = state.rows.origin.gather(1, window)
    same = (threat.clip(origin + paint) == state.x.gather(1, window)).all(1, keepdim=True)
    return state.x.scatter(1, window, threat.clip(origin + torch.where(same, -paint, paint)))


@cache
def _dipole(side: int) -> Tensor:
    """The paper's L2 pattern, [2, side²]: two peaks of opposite sign, stacked or side by side."""

    def peak(height: int) -> Tensor:
        down, across = ((torch.arange(n) - n // 2).abs() for n in (height, side))
        rings = 1 / torch.arange(1.0, side + 2).square()
        return rings.flip(0).cumsum(0).flip(0)[torch.maximum(down[:, None], across)]

    halves = [peak(side // 2), -peak(side - side // 2)]
    pattern = torch.cat([half / half.norm().clamp_min(1e-12) for half in halves])
    return unit_length(torch.stack([pattern, pattern.T]).flatten(1))


def _patterns(side: int, dice: Tensor) -> Tensor:
    """[rows, channels, side²]: a dipole in a random orientation, with a sign per channel."""
    pattern = _dipole(side).to(dice.device)[(dice[:, 4] > 0.5).long()]
    return pattern[:, None] * (dice[:, 5:, None] - 0.5).sign()


def _tiles(rows: Rows, shape: tuple[int, ...]) -> Tensor:
    channels, height, width = shape
    side = max(1, min(height, width) // 5)
    delta = torch.zeros_like(rows.origin).view(-1, *shape)
    for top in range(height % side // 2, height - side + 1, side):
        for left in range(width % side // 2, width - side + 1, side):
            tile = _patterns(side, uniform(fork(rows.key, f"tile {top} {left}"), 5 + channels))
            delta[..., top : top + side, left : left + side] = tile.view(-1, channels, side, side)
    return unit_length(delta.flatten(1)) * rows.eps[:, None]


def _move_mass(
    threat: Ball, state: Walk, shape: tuple[int, ...], side: int, dice: Tensor
) -> Tensor:
    """L2: empty one window, and spend what it held and any spare budget on another."""
    side = min(max(side, 3) | 1, *shape[1:])
    target, source = _window(shape, side, dice), _window(shape, side, dice[:, 2:])
    by_channel = (len(dice), shape[0], -1)
    delta = state.x - state.rows.origin
    held = delta.square().view(by_channel).sum(2)
    spare = (state.rows.eps.square() - held.sum(1)).clamp_min(0)[:, None] / shape[0]
    old = delta.gather(1, target).view(by_channel)
    delta.scatter_(1, source, 0.0).scatter_(1, target, 0.0)
    freed = (held - delta.square().view(by_channel).sum(2)).clamp_min(0)
    fresh = _patterns(side, dice).flatten(0, 1) + unit_length(old.flatten(0, 1))
    fresh = unit_length(fresh).view(by_channel) * (freed + spare).sqrt()[..., None]
    delta.scatter_(1, target, fresh.flatten(1))
    excess = (threat.size(delta) / state.rows.eps).clamp_min(1)
    return threat.clip(state.rows.origin + delta / excess[:, None])
