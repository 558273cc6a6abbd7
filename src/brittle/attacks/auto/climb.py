"""Momentum ascent on a margin: the inner loop of `auto`, at a fixed or a moving radius."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brittle.attacks.oracle import Answer, Moving, Oracle, Rows
from brittle.goals import margin, rounded_margin
from brittle.randomness import fork
from brittle.rows import Rowwise
from brittle.threats import Ball
from brittle.threats.norms.ball import unit_length

# A following climb lengthens its step while more than this share of the promised gain comes true.
_KEPT_PROMISE = 0.45
_LEAST_PACE_CHANGE, _MOST_PACE_CHANGE = 0.5, 1.35
# What a climb has still to gain was seldom over 4 times its headroom, on any model measured.
_HEADROOMS = 5.0
_MOST_IDLE_STEPS, _NOTICEABLE = 8, 0.02
FULL_PACE = 4.0  # reaches the far side of any ball


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The pace falls geometrically; the blur fades out, so the last steps see the true slope.

    With `stretch`, the early steps may go that much beyond the radius. They can then find a
    cliff that lies outside it, and follow the cliff in.

    If it `follows`, each row sets its own pace by how well the gradient predicts, down to
    `last_pace`, and gives up once the goal is out of reach.
    """

    steps: int
    first_pace: float = FULL_PACE
    last_pace: float = 0.1
    blur: float = 0.0
    blurred_share: float = 0.6
    stretch: float = 0.0
    noise: float = 0.0  # in radii: gradients are taken that far away, to see across jumps
    momentum: float = 0.0  # where the norm's own is not higher
    follows: bool = False
    precision: float = 0.0  # without a budget, the share of the distance not worth following for

    def pace(self, step: int) -> float:
        done = step / max(1, self.steps - 2)
        return float(self.first_pace * (self.last_pace / self.first_pace) ** min(done, 1))

    def fade(self, step: int) -> float:
        return max(0.0, 1 - step / (self.blurred_share * self.steps))


@dataclass
class Reached(Rowwise):
    estimate: Tensor  # the distance at which this row would succeed, judging by its best point
    summit: Tensor  # that point
    x: Tensor  # where it ended
    radius: Tensor


@dataclass
class Climb(Moving):
    radius: Tensor
    haze: Tensor  # the row's blur at full strength
    deficit: Tensor  # how far behind the margin is on the clean image
    needed: Tensor  # the gain that would be a success
    estimate: Tensor
    summit: Tensor
    pace: Tensor
    promise: Tensor  # the gain that the gradient predicted for the last step
    expected: Tensor  # the margin that it predicted
    idle: Tensor  # steps since the estimate last came noticeably closer

    @property
    def reached(self) -> Reached:
        return Reached(self.estimate, self.summit, self.x, self.radius)


def climb(
    oracle: Oracle[Ball],
    rows: Rows,
    x: Tensor,
    radius: Tensor,
    haze: Tensor,
    schedule: Schedule,
    *,
    moving: bool,
) -> Reached:
    """Climb from `x`. A row ends early once its image is broken within `rows.eps`.

    With `moving`, each step also moves the radius to where the margin should just be met.
    """
    deficit = -margin(oracle.clean_logits[rows.image], rows.goal).to(x.dtype)
    unknown, pace = (torch.full_like(radius, v) for v in (torch.inf, schedule.first_pace))
    state = Climb(
        rows=rows,
        slot=rows.slots(),
        x=x,
        velocity=torch.zeros_like(x),
        radius=radius,
        haze=haze,
        deficit=deficit,
        # A random model's best draw flatters a point, and it needs a clear lead to count.
        needed=deficit + 2 * oracle.guide.jitter,
        estimate=unknown,
        summit=x,
        pace=pace,
        promise=unknown,
        expected=unknown,
        idle=torch.zeros_like(radius),
    )
    reached = state.reached[state.slot]
    for step in range(schedule.steps - 1):
        if not len(state.rows):
            return reached
        is_hopeless = _step(oracle, state, schedule, step, moving)
        if is_hopeless is not None and is_hopeless.any():
            reached[state.slot[is_hopeless]] = state.reached[is_hopeless]
            state = state[~is_hopeless]
        state = oracle.drop_broken(state)
    if len(state.rows):
        _note(oracle, state, oracle.score(state.rows, state.x, margin), moving)
        reached[state.slot] = state.reached
    return reached


def _step(
    oracle: Oracle[Ball], state: Climb, schedule: Schedule, step: int, moving: bool
) -> Tensor | None:
    """Returns which rows a following climb should give up."""
    threat, origin, x, radius = oracle.threat, state.rows.origin, state.x, state.radius
    blur = schedule.blur * schedule.fade(step)
    haze = state.haze * blur if blur else None
    if schedule.noise:
        nearby = threat.random(x, schedule.noise * radius, fork(state.rows.key, "noise", step))
        answer = oracle.ask(state.rows, nearby, rounded_margin, haze)
        answer = answer._replace(value=oracle.score(state.rows, x, margin))
    else:
        answer = oracle.ask(state.rows, x, rounded_margin, haze)
    if not schedule.stretch * schedule.fade(step):
        before = state.estimate
        _note(oracle, state, answer.value, moving)
        if moving:
            state.radius = next_radius(oracle, state.rows, x, radius, answer)
        elif schedule.follows:
            is_progress = before - state.estimate > _NOTICEABLE * (state.estimate - radius).abs()
            state.idle = (state.idle + 1).masked_fill_(is_progress, 0)
    stretch = schedule.stretch * schedule.fade(step + 1)
    reach = state.radius * (1 + stretch) if stretch else state.radius
    momentum = max(schedule.momentum, threat.momentum)
    state.velocity = unit_length(answer.gradient).add_(state.velocity, alpha=momentum)
    if not schedule.follows:
        state.x = threat.advance(origin, x, state.velocity, reach, schedule.pace(step))
        return None

    if step:
        kept = (1 + (answer.value - state.expected) / state.promise).nan_to_num(0.0)
        change = (2 * (kept - _KEPT_PROMISE)).exp().clamp(_LEAST_PACE_CHANGE, _MOST_PACE_CHANGE)
        state.pace = (state.pace * change).clamp(schedule.last_pace, FULL_PACE)
    state.x = threat.advance(origin, x, state.velocity, reach, state.pace)
    gain = (answer.gradient * (state.x - x)).sum(1)
    state.expected, state.promise = answer.value + gain, gain.abs()
    # The headroom: what the best point of the ball would gain if the model were linear from here.
    corner = threat.advance(origin, origin, answer.gradient, radius, FULL_PACE)
    headroom = (answer.gradient * (corner - x)).sum(1).clamp_min(0)
    hope = answer.value + _HEADROOMS * headroom
    if not moving:
        return (hope < 0) | (state.idle > _MOST_IDLE_STEPS)
    worthwhile = (1 - schedule.precision) * oracle.best.distance[state.rows.image]
    return hope + (worthwhile - radius) * threat.price(origin, x, answer.gradient) < 0


def _note(oracle: Oracle[Ball], state: Climb, value: Tensor, moving: bool) -> None:
    """Keep the point whose gain, carried on in a straight line, would succeed soonest."""
    gain = value + state.deficit
    size = oracle.threat.size(state.x - state.rows.origin) if moving else state.radius
    estimate = size * state.needed / gain
    better = (estimate < state.estimate) & (gain.minimum(size) > 0)
    state.estimate = torch.where(better, estimate, state.estimate)
    state.summit = torch.where(better[:, None], state.x, state.summit)


def next_radius(
    oracle: Oracle[Ball], rows: Rows, x: Tensor, radius: Tensor, answer: Answer
) -> Tensor:
    """Newton's rule, kept under the image's best distance, and pushed up until there is one."""
    threat, best = oracle.threat, oracle.best.distance[rows.image]
    short = 1.5 * oracle.needed_lead(answer.logits) - answer.value
    change = (short / threat.price(rows.origin, x, answer.gradient)).nan_to_num(0.0).to(x.dtype)
    growing = radius + change.clamp(0.1 * radius, radius)
    closing = (radius + change.clamp_min(-0.15 * radius)).minimum(threat.just_under(best))
    moved = torch.where(best == torch.inf, growing, closing)
    return threat.usable(moved, x.shape[1])
