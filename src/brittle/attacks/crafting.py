"""Examples with no verdict, for training loops and the like."""

from collections.abc import Sequence

import torch
from torch import Tensor

from brittle.attacks import Attack
from brittle.attacks.oracle import Oracle, Rows
from brittle.goals import margin
from brittle.models.guide import Guide
from brittle.threats import Ball


def craft(guide: Guide, threat: Ball, attacks: Sequence[Attack], rows: Rows) -> Tensor:
    """One point per row inside its budget; of several attacks', the one that gets furthest."""
    points = [_inside_budget(guide, threat, attack, rows) for attack in attacks]
    if len(points) == 1:
        return points[0]
    leads = torch.stack([margin(guide.logits(x), rows.goal) for x in points])
    return torch.stack(points)[leads.nan_to_num(-torch.inf).argmax(0), rows.slots()]


def _inside_budget(guide: Guide, threat: Ball, attack: Attack, rows: Rows) -> Tensor:
    oracle = Oracle(guide, threat, rows, stops_early=attack.stops_at_boundary)
    x = attack.craft(oracle, rows)
    x = torch.where(x.isfinite(), x, rows.origin)
    inside = threat.contains(rows.origin, x, rows.eps)[:, None]
    return x if inside.all() else torch.where(inside, x, threat.project(rows.origin, x, rows.eps))


def in_dtype_of(images: Tensor, x: Tensor) -> Tensor:
    """`x` in the images' dtype, rounded towards them so that it stays inside the budget."""
    cast = x.to(images.dtype)
    if cast.dtype == x.dtype:
        return cast
    overshoots = (cast.to(x) - images).abs() > (x - images).abs()
    return torch.where(overshoots, torch.nextafter(cast, images), cast)
