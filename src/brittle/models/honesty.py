"""Two cheap tests of what `auto` relies on: that gradients and scores lead to the boundary."""

from collections.abc import Iterator

from torch import Tensor

from brittle.budgets import Bounds
from brittle.goals import Goal, log_odds
from brittle.models.guide import Guide
from brittle.models.preflight import Examined
from brittle.runs.schema import Finding

_IMAGES_STEPPED = 4
_HALVINGS = 14
_SMOOTH_ENOUGH = 0.2  # of the lead's whole fall between two images


def about_honesty(examined: Examined, bounds: Bounds) -> Iterator[Finding]:
    if {"masked-gradients", "gradient-error", "random-model"} & {f.code for f in examined.findings}:
        return  # its gradients are in doubt already
    if _points_backwards(examined.guide, examined.sample, examined.logits, bounds):
        trouble = "The model's gradients point the wrong way"
    elif _jumps_at_boundary(examined.guide, examined.sample, examined.logits):
        trouble = "The model's scores jump where its answer changes, as after a vote or an argmax"
    else:
        return
    yield Finding(
        code="masked-gradients",
        message=f"{trouble}, which misleads an attack but stops no attacker.",
        advice="Take the robust accuracy as optimistic, and test the network without that step.",
    )


def _points_backwards(model: Guide, x: Tensor, logits: Tensor, bounds: Bounds) -> bool:
    """Whether a step of one level along the gradient makes the model surer of every image."""
    x, goal = x[:_IMAGES_STEPPED], Goal(logits[:_IMAGES_STEPPED].argmax(1))
    before, gradient = model.gradient(x, lambda z, part: log_odds(z, goal[part]))
    stepped = (x + gradient.sign() * (bounds[1] - bounds[0]) / 255).clamp(*bounds)
    return bool((log_odds(model.logits(stepped), goal) < log_odds(before, goal)).all())


def _jumps_at_boundary(model: Guide, x: Tensor, logits: Tensor) -> bool:
    """Between two images of different classes, honest scores pass through a tie on the way."""
    labels = logits.argmax(1)
    others = (labels != labels[0]).nonzero()[:, 0].tolist()
    if not others:
        return False
    goal = Goal(labels[:1])
    ends = [x[:1], x[others[:1]]]
    leads = [float(goal.lead(logits[:1])), float(goal.lead(logits[others[:1]]))]
    smooth = _SMOOTH_ENOUGH * (leads[1] - leads[0])
    for _ in range(_HALVINGS):
        middle = (ends[0] + ends[1]) / 2
        lead = float(goal.lead(model.logits(middle)))
        ends[lead > 0], leads[lead > 0] = middle, lead
        if not leads[1] - leads[0] > smooth:  # NaN is no sign of a jump either
            return False
    return True
