"""Iterative attacks on curved boundaries, where the answer is known and one step misses it."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import brittle
from brittle.attacks import APGD, BIM, FMN, MIFGSM, PGD, Auto, DeepFool, SigmaZero, Square

SHAPE, CLASSES = (3, 4, 4), 7


class Islands(nn.Module):
    """Class 0, but for one long, thin ellipsoid for each other class.

    With `open_ended`, going past an ellipsoid's centre costs nothing, so it cannot be overshot.
    """

    def __init__(self, open_ended=False):
        super().__init__()
        self.open_ended = open_ended
        random = torch.Generator().manual_seed(0)
        draws = torch.rand(3, CLASSES - 1, 48, generator=random)
        offsets = 0.3 * draws[0] * (draws[1] - 0.5).sign()
        self.centres, self.curvature = 0.5 + offsets, 30 ** draws[2]
        # One image for each island, half way to it.
        self.x = 0.5 + offsets / 2
        self.radius = 0.1 * (self.curvature * (offsets / 2).square()).sum(1)
        self.data = self.x.view(-1, *SHAPE), torch.zeros(CLASSES - 1, dtype=torch.long)
        self.targets = torch.arange(1, CLASSES)

    def forward(self, x):
        gap = (self.centres - x.flatten(1)[:, None]) * (self.centres - 0.5).sign()
        away = (self.curvature * (gap.relu() if self.open_ended else gap).square()).sum(2)
        return nn.functional.pad(self.radius - away, (1, 0))

    def exact(self, norm):
        """To each image's own island, by bisection on the Lagrange multiplier."""
        gap, curvature = (self.centres - self.x).abs().double(), self.curvature.double()
        if norm == "l0":
            left = (curvature * gap.square()).sort().values.cumsum(1)
            return (left >= self.radius[:, None]).sum(1).float()
        moves = {
            "linf": lambda t: gap.minimum(t),
            "l2": lambda t: gap - gap / (1 + t * curvature),
            "l1": lambda t: (gap - 1 / (t * curvature)).clamp_min(0),
        }[norm]
        low, high = torch.zeros_like(gap[:, :1]), torch.full_like(gap[:, :1], 1e4)
        for _ in range(70):
            middle = (low + high) / 2
            arrived = (curvature * (gap - moves(middle)).square()).sum(1) < self.radius
            low, high = low.where(arrived[:, None], middle), middle.where(arrived[:, None], high)
        return moves(high).norm({"linf": torch.inf, "l2": 2, "l1": 1}[norm], dim=1).float()

    def share_fooled(self, attack, norm, slack, targeted):
        eps, target = self.exact(norm) * slack, self.targets if targeted else None
        x = brittle.attack(self, *self.data, norm=norm, eps=eps, attack=attack, target=target)
        answers = self(x).argmax(1)
        return float((answers == target if targeted else answers != 0).float().mean())


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize(
    ("attack", "norm"),
    [
        *((PGD(steps=100), norm) for norm in ("linf", "l2", "l1")),
        *((BIM(steps=100), norm) for norm in ("linf", "l2", "l1")),
        (MIFGSM(steps=40), "l2"),
        *((APGD(), norm) for norm in ("linf", "l2", "l1")),
        *((APGD(loss="dlr", rivals=3), norm) for norm in ("linf", "l2", "l1")),
        *((Auto(), norm) for norm in ("linf", "l2", "l1")),
    ],
    ids=lambda value: getattr(value, "label", value),
)
def test_gradient_attacks_arrive_just_past_the_exact_distance(attack, norm, targeted):
    model = Islands(open_ended=norm == "l1")
    assert model.share_fooled(attack, norm, 1.05, targeted) == 1
    assert model.share_fooled(attack, norm, 0.99, targeted) == 0
    assert model.share_fooled("fgsm", norm, 1.05, targeted) == 0


@pytest.mark.parametrize(("norm", "slack"), [("linf", 1.05), ("l2", 2.5)])
def test_square_arrives_by_scores_alone(norm, slack):
    """Its windows need a larger image, so each value is the mean of 4 × 4 pixels."""
    islands = Islands(open_ended=True)
    model = nn.Sequential(nn.AvgPool2d(4), islands)
    x = nn.functional.interpolate(islands.data[0], scale_factor=4)
    eps = islands.exact(norm) * slack * (4 if norm == "l2" else 1)
    one_step, many = (
        model(brittle.attack(model, x, norm=norm, eps=eps, attack=Square(steps))).argmax(1)
        for steps in (1, 3000)
    )
    assert (one_step == 0).all() and (many != 0).all()


@pytest.mark.parametrize(
    ("attack", "norm", "slack"),
    [
        *((Auto(), norm, 1.01) for norm in ("linf", "l2", "l1")),
        (Auto(), "l0", 1.2),
        (FMN(), "linf", 1.01),
        (FMN(), "l2", 1.01),
        (FMN(), "l1", 1.7),
        (FMN(), "l0", 1.5),
        (DeepFool(), "linf", 1.01),
        (DeepFool(), "l2", 1.1),
        (SigmaZero(), "l0", 1.5),
    ],
    ids=lambda value: getattr(value, "label", value),
)
def test_minimal_attacks_come_near_the_exact_distance(attack, norm, slack):
    model = Islands(open_ended=True)
    ratio = brittle.evaluate(model, model.data, norm=norm, attack=attack).distances
    ratio /= model.exact(norm)
    assert 1 - 1e-4 <= ratio.min() <= ratio.max() <= slack
    if hasattr(attack, "steps"):
        one_step = brittle.evaluate(model, model.data, norm=norm, attack=replace(attack, steps=1))
        assert one_step.distances.isinf().all()
