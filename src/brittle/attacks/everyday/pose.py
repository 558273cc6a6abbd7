"""The worst pose: each try goes where a failure is likeliest, until none is likely anywhere."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from brittle.attacks.everyday.base import Everyday, mildest_known
from brittle.attacks.everyday.forecast import UNKNOWN_LEVEL, Forecast
from brittle.attacks.oracle import Oracle, Rows
from brittle.goals import margin
from brittle.runs.curves import largest_below
from brittle.threats import Threat
from brittle.threats.changes import Pose

_TURNS, _SHIFTS = 31, 9
_CORNERS = (0, 7, 3, 4, 5, 2, 6, 1)  # opposite ones in turn
_LEAST_TRIES, _MOST_TRIES = 12, 200
_MOST_ON_LABELS = 110
# An image is left once no pose is within so many deviations of success; more while few are known.
_DEVIATIONS, _CAUTION = 4.0, 40
_CARE = {"quick": 0.6, "standard": 1.0, "thorough": 2.0}
_AT_ONCE = 32  # images, each with a forecast of some megabytes
# Without a budget:
_HALVINGS = 5  # along the line to a pose that has worked
_NEXT_SHARE = 0.9  # of its size, within which the next search looks
_NEGLIGIBLE = 0.01  # of the whole range


@dataclass(frozen=True)
class PoseSearch(Everyday):
    def suits(self, threat: Threat) -> bool:
        return isinstance(threat, Pose)

    def minimise(self, oracle: Oracle[Any], rows: Rows) -> None:
        """From the largest size down, so that each image pays for only one search that fails."""
        most, budgets = oracle.threat.strengths.most, oracle.budgets
        while len(rows):
            known = mildest_known(oracle, rows)
            if budgets:
                eps = known.new_tensor([largest_below(budgets, size) for size in known.tolist()])
            else:
                eps = (_NEXT_SHARE * known).clamp_max(most) * (known > _NEGLIGIBLE * most)
            rows = rows.at(eps)[eps > 0]
            for start in range(0, len(rows), _AT_ONCE):
                self._search(oracle, rows[start : start + _AT_ONCE])
            rows = rows[oracle.broken(rows)]
            if len(rows) and not budgets:
                _shrink(oracle, rows)

    def _search(self, oracle: Oracle[Any], rows: Rows) -> None:
        poses, covariance = _lattice()
        corners, care = (poses.abs() == 1).all(1).nonzero()[:, 0], _CARE[self.effort]
        forecast = Forecast.of(covariance, len(rows))
        clean = rows.goal.lead(oracle.clean_logits[rows.image])
        forecast.hear(torch.full((len(rows),), len(poses) // 2), clean)
        for tries in range(int(care * _MOST_TRIES)):
            promise, choice = forecast.promise().max(1)
            goes_on = ~oracle.broken(rows).cpu()
            if tries < len(_CORNERS):
                choice = corners[_CORNERS[tries]].expand_as(choice)
            elif tries >= _LEAST_TRIES:
                is_in_reach = promise > -care * (_DEVIATIONS + _CAUTION / tries)
                goes_on &= torch.where(
                    forecast.is_flat, tries < care * _MOST_ON_LABELS, is_in_reach
                )
            if not goes_on.any():
                return
            if not goes_on.all():
                rows, forecast, choice = rows[goes_on], forecast[goes_on], choice[goes_on]
            x = poses[choice].float().to(rows.origin) * rows.eps[:, None]
            forecast.hear(choice, oracle.score(rows, x, margin))


def _shrink(oracle: Oracle[Any], rows: Rows) -> None:
    holds = torch.zeros_like(oracle.best.x[rows.image])
    for _ in range(_HALVINGS):
        middle = (holds + oracle.best.x[rows.image]) / 2
        before = oracle.best.distance[rows.image]
        oracle.score(rows, middle, margin)
        holds = torch.where((oracle.best.distance[rows.image] < before)[:, None], holds, middle)


@cache
def _lattice() -> tuple[Tensor, Tensor]:
    """The poses within a budget of 1, and how alike their leads are."""
    axes = (torch.linspace(-1, 1, count).double() for count in (_TURNS, _SHIFTS, _SHIFTS))
    poses = torch.cartesian_prod(*axes)
    apart = torch.cdist(poses, poses)
    slow, quick = (-((apart / 2) ** 2)).exp_(), (-((apart / 0.6) ** 1.5)).exp_()
    covariance = slow.add_(quick).add_(UNKNOWN_LEVEL)
    covariance.diagonal().add_(0.02)
    return poses, covariance
