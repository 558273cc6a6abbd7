"""One universal, targeted patch (Brown et al. 2017, arXiv 1712.09665)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from brittle.attacks.base import Attack, cosine
from brittle.attacks.oracle import Oracle, Rows
from brittle.goals import Goal, log_odds
from brittle.models.guide import Guide
from brittle.randomness import fork, uniform
from brittle.threats import Threat
from brittle.threats.patch import Patch, blank

_LEAST_AREA, _AREA_SPREAD = 0.6, 0.7  # in training, as multiples of the stated area
_IMAGES_PER_STEP = 8
# Past this log-odds an image is won, and the effort goes to the others.
_SURE = 4.0


@dataclass(frozen=True)
class UniversalPatch(Attack):
    """The work is done once, in `train`. After that the patch is put on each image at random."""

    name = "patch"
    area: float
    shape: str
    steps: int

    def suits(self, threat: Threat) -> bool:
        return isinstance(threat, Patch)

    def craft(self, oracle: Oracle[Patch], rows: Rows) -> Tensor:
        return oracle.threat.random(rows.origin, rows.eps, rows.key)

    def train(
        self,
        guide: Guide,
        threat: Patch,
        target: int,
        batch: Callable[[int, int], Tensor],
        seed: int,
        report: Callable[[int], None],
    ) -> Tensor:
        """`batch(step, count)` supplies flat images that are not of the target class."""
        sticker = blank(self.shape, self.area, threat.image_shape).to(guide.device)
        colours, opacity = sticker[:-1].clone().requires_grad_(), sticker[-1:]
        optimiser = torch.optim.Adam([colours], betas=(0.8, 0.95), eps=1e-12)
        lanes = torch.arange(_IMAGES_PER_STEP, dtype=torch.int32, device=guide.device)
        goal = Goal(lanes.long(), torch.full_like(lanes, target, dtype=torch.long))

        def loss(logits: Tensor, part: slice) -> Tensor:
            return -F.softplus(_SURE - log_odds(logits, goal[part]))

        for step in range(self.steps):
            images, keys = batch(step, len(lanes)).float(), fork(lanes, "train", seed, step)
            area = self.area * (_LEAST_AREA + _AREA_SPREAD * uniform(keys + 1, 1)[:, 0])
            with torch.enable_grad():
                so_far = threat.showing(torch.cat([colours, opacity]))
                patched = so_far.render(images, threat.random(images, area, keys))
            _, gradient = guide.gradient(patched.detach(), loss)
            optimiser.zero_grad()
            patched.backward(-gradient.nan_to_num(0, 0, 0))
            optimiser.param_groups[0]["lr"] = cosine(step, self.steps, 0.1, 0.005)
            optimiser.step()
            colours.data.clamp_(0, 1)
            report(step + 1)
        return torch.cat([colours.detach(), opacity])
