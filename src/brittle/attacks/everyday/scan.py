"""Each image's mildest change: the result of trying every strength, for a few tries.

An answer can turn wrong and right again as a change grows, which halving would miss. So each try
goes where a failure is likeliest, and would move the image's distance most.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from brittle.attacks.everyday.base import Everyday, mildest_known
from brittle.attacks.everyday.forecast import UNKNOWN_LEVEL, Forecast
from brittle.attacks.oracle import Oracle, Rows
from brittle.goals import margin
from brittle.threats import Threat
from brittle.threats.changes import Change, Pose

_STEPS = 100
_OPENERS = 5  # even steps, which are tried before the forecast is trusted
_GAIN_POWER = 0.4  # a step milder is worth much, since curves are steep in places
_MOST_TRIES = 30
# Labels give no warning, so nearly any try looks worthwhile, and only a limit keeps them few.
_MOST_ON_LABELS, _WORTH_ON_LABELS = 12, 0.04
_THRIFT = {"quick": 3.0, "standard": 1.0, "thorough": 0.0}


class Texture(NamedTuple):
    """How a lead moves along the whole range of one kind of change."""

    trend: float  # the variance of its slow part, where that of its quick part is 1
    length: float  # of the quick part, as a share of the range
    power: float  # 2 is smooth, and 1 like a random walk
    jitter: float  # the variance from each strength to the next
    growth: float  # by how much more it all swings at the strong end
    has_outliers: bool
    least_worth: float  # of a try: its chance of success, times what that would gain
    faith_in_labels: float = 1.0  # how much surer two like answers make it of what lies between


_TEXTURES = {
    "smooth": Texture(4, 0.1, 1.9, 0.1, 0, False, 0.11, faith_in_labels=2),
    "uneven": Texture(16, 0.3, 1, 0.003, 0, True, 0.08),
    "jagged": Texture(4, 0.1, 1, 0.1, 1, False, 0.11),
}
# Photographs swing less under a jagged change, which leaves tries for fainter chances.
_JAGGED_PHOTOS = _TEXTURES["jagged"]._replace(least_worth=0.04)


@dataclass(frozen=True)
class Scan(Everyday):
    def suits(self, threat: Threat) -> bool:
        return isinstance(threat, Change) and not isinstance(threat, Pose)

    def minimise(self, oracle: Oracle[Any], rows: Rows) -> None:
        change: Change = oracle.threat
        budgets = [eps for eps in oracle.budgets or [] if eps > 0]
        largest = max(budgets, default=change.strengths.most)
        strengths = _strengths(change, largest, [*budgets, *(tried.size for tried in oracle.tried)])
        is_jagged_photo = change.texture == "jagged" and change.sees_photos
        texture = _JAGGED_PHOTOS if is_jagged_photo else _TEXTURES[change.texture]
        places = strengths.double() / max(largest, change.strengths.most)
        forecast = Forecast.of(_covariance(places, texture), len(rows))

        def hear(eps: float, lead: Tensor) -> None:
            forecast.hear((strengths - eps).abs().argmin().expand(len(rows)), lead[rows.image])

        hear(0.0, oracle.images.goal.lead(oracle.clean_logits))
        for tried in oracle.tried:
            hear(tried.size, tried.lead)
        openers = torch.zeros_like(strengths, dtype=torch.bool)
        for fifth in range(1, _OPENERS + 1):
            openers[(strengths - largest * fifth / _OPENERS).abs().argmin()] = True
        thrift = _THRIFT[self.effort]
        for tries in range(_OPENERS + _MOST_TRIES if thrift else len(strengths)):
            is_blind = forecast.is_flat
            gain = _gain(strengths, mildest_known(oracle, rows).cpu().float(), budgets, largest)
            faith = torch.where(is_blind, texture.faith_in_labels, 1.0)[:, None]
            chance = _chance(faith * forecast.promise(), texture).clamp_min(1e-30)
            worth, choice = (chance.where(~openers, 1e3) * gain * ~forecast.is_known).max(1)
            goes_on = worth > thrift * torch.where(is_blind, _WORTH_ON_LABELS, texture.least_worth)
            if thrift and not budgets and tries + len(oracle.tried) >= _MOST_ON_LABELS:
                goes_on &= ~is_blind
            if not goes_on.any():
                return
            rows, forecast, choice = rows[goes_on], forecast[goes_on], choice[goes_on]
            x = self.craft(oracle, rows.at(strengths[choice].to(rows.eps)))
            forecast.hear(choice, oracle.score(rows, x, margin))


def _strengths(change: Change, largest: float, others: list[float]) -> Tensor:
    """A hundred even steps and `others`, without those that give the same image."""
    asked = torch.tensor([*(largest * step / _STEPS for step in range(_STEPS + 1)), *others])
    rising = change.reached(asked).minimum(asked).sort().values
    return rising[torch.cat([rising[:1] == 0, rising.diff() > 1e-6 * largest])]


def _covariance(places: Tensor, texture: Texture) -> Tensor:
    apart, swing = (places[:, None] - places).abs(), 1 + texture.growth * places**3
    quick = (-((apart / texture.length) ** texture.power)).exp() + texture.jitter * (apart == 0)
    covariance: Tensor = texture.trend * (-((2 * apart) ** 2)).exp() + swing.outer(swing) * quick
    covariance[0, 0] += texture.has_outliers  # the least resampling already softens an image
    return covariance + UNKNOWN_LEVEL


def _gain(strengths: Tensor, mildest: Tensor, budgets: list[float], largest: float) -> Tensor:
    """[rows, strengths]: what a failure there would be worth."""
    if budgets:  # it counts only if it reaches a smaller one, and then in full
        edges = strengths.new_tensor(budgets)
        steps = _STEPS * (
            torch.bucketize(strengths, edges) < torch.bucketize(mildest, edges)[:, None]
        )
    else:
        steps = (_STEPS * (mildest[:, None] - strengths) / largest).clamp_min(0)
        steps = steps.minimum(1 + _STEPS * (1 - strengths / largest))
    return steps.double() ** _GAIN_POWER


def _chance(promise: Tensor, texture: Texture) -> Tensor:
    if texture.has_outliers:  # Student's t with two degrees of freedom
        return (0.5 + promise / (2 * (2 + promise**2).sqrt())).nan_to_num(0.0)
    return (1.6 * promise).sigmoid()
