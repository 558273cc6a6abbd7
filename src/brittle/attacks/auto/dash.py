"""The first example of each image, without a budget: one lane, for whichever class leads."""

import torch
from torch import Tensor

from brittle.attacks.auto.climb import Schedule, climb
from brittle.attacks.auto.terrain import haze_for
from brittle.attacks.oracle import Oracle, Rows
from brittle.threats import Ball

_DASH = Schedule(steps=12, first_pace=2, last_pace=0.2, momentum=0.4, follows=True, precision=0.05)
# Flat models may take several tries, each with more blur.
_SEARCHES = tuple(
    Schedule(steps=steps, last_pace=1, blur=blur, blurred_share=1)
    for steps, blur in ((5, 0.3), (10, 1), (20, 3))
)
_TIMID = 1 / 64  # of the whole range: the first radius where the gradient is dead


def dash(oracle: Oracle[Ball], rows: Rows, negligible: float) -> tuple[Tensor, Tensor]:
    """Each row's example or else its last try, and the radius at which that was made.

    Images that look about as close as `negligible` are followed to the end at once.
    """
    threat, values = oracle.threat, rows.origin.shape[1]
    linear = oracle.linear_distance(rows).nan_to_num(posinf=_TIMID * threat.diameter(values))
    radius = threat.usable(linear, values)
    x = threat.advance(rows.origin, rows.origin, oracle.opening(rows).gradient, radius, 4)
    haze = haze_for(x - rows.origin, threat.span)
    todo = radius < 2 * negligible
    for schedule in (_DASH, *_SEARCHES):
        if todo.any():
            some = rows[todo]
            reached = climb(oracle, some, x[todo], radius[todo], haze[todo], schedule, moving=True)
            x[todo], radius[todo] = reached.x, reached.radius
        todo = oracle.best.distance[rows.image].isinf()
    return torch.where(todo[:, None], x, oracle.best.x[rows.image]), radius
