"""One universal, targeted patch (Brown et al. 2017, arXiv 1712.09665)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from kornia.geometry.transform import get_affine_matrix2d, warp_affine
from torch import Tensor

from brittle.attacks.base import cosine
from brittle.goals import Goal, log_odds
from brittle.models.classifier import Classifier
from brittle.randomness import fork, uniform
from brittle.threats import Threat

SHAPES = ("round", "square")
_MOST_DEGREES = 22.5
_LIGHTING = 0.1  # the most that contrast and brightness each vary by
_LEAST_AREA, _AREA_SPREAD = 0.6, 0.7  # in training, as multiples of the stated area
_IMAGES_PER_STEP = 8
# Past this log-odds an image is won, and the effort goes to the others.
_SURE = 4.0


def blank(shape: str, area: float, image_shape: tuple[int, ...]) -> Tensor:
    """A grey patch [channels + 1, side, side] from 0 to 1, whose last channel is its opacity."""
    channels, height, width = image_shape
    side = max(
        3, round(math.sqrt(area * height * width / (math.pi / 4 if shape == "round" else 1)))
    )
    axis = torch.arange(side) - (side - 1) / 2
    inside = axis[:, None].hypot(axis) <= (side / 2 if shape == "round" else side)
    return torch.cat([torch.full((channels, side, side), 0.5), inside[None].float()])


def place(patch: Tensor, images: Tensor, area: Tensor, keys: Tensor, threat: Threat) -> Tensor:
    """Each image with the patch on it, covering `area`, at a random place, angle and lighting."""
    count, (height, width), side = len(images), images.shape[2:], patch.shape[-1]
    across, down, turn, contrast, brightness = (2 * uniform(keys, 5) - 1).to(images).unbind(1)
    scale = (area * height * width / patch[-1].detach().sum()).sqrt()
    angle = turn * _MOST_DEGREES
    # A turned square needs more room than a disc to stay inside the image.
    corners = (angle.deg2rad().cos() + angle.deg2rad().sin().abs()) ** patch[-1, 0, 0].detach()
    room = (images.new_tensor([width, height]) - (scale * side * corners)[:, None]).clamp_min(0)
    centre = images.new_full((count, 2), (side - 1) / 2)
    shift = images.new_tensor([width - 1, height - 1]) / 2 - centre
    shift = shift + torch.stack([across, down], 1) * room / 2
    matrix = get_affine_matrix2d(shift, centre, scale[:, None].expand(-1, 2), angle)
    gain, offset = (_LIGHTING * value.view(-1, 1, 1, 1) for value in (contrast, brightness))
    lit = ((patch[:-1] - 0.5) * (1 + gain) + 0.5 + offset).clamp(0, 1)
    layers = torch.cat([lit, torch.ones_like(lit[:, :1])], 1) * patch[-1]
    warped = warp_affine(layers, matrix[:, :2], (height, width))
    colour, opacity = warped[:, :-1], warped[:, -1:]
    return threat.clip(images * (1 - opacity) + colour * threat.span + opacity * threat.low)


@dataclass(frozen=True)
class PatchTraining:
    area: float
    shape: str
    steps: int

    def run(
        self,
        model: Classifier,
        threat: Threat,
        target: int,
        batch: Callable[[int, int], Tensor],
        seed: int,
        report: Callable[[int], None],
    ) -> Tensor:
        """`batch(step, count)` supplies flat images that are not of the target class."""
        patch = blank(self.shape, self.area, model.image_shape).to(model.device)
        colours, opacity = patch[:-1].clone().requires_grad_(), patch[-1:]
        optimiser = torch.optim.Adam([colours], betas=(0.8, 0.95), eps=1e-12)
        lanes = torch.arange(_IMAGES_PER_STEP, dtype=torch.int32, device=model.device)
        goal = Goal(lanes.long(), torch.full_like(lanes, target, dtype=torch.long))

        def loss(logits: Tensor, part: slice) -> Tensor:
            return -torch.nn.functional.softplus(_SURE - log_odds(logits, goal[part]))

        for step in range(self.steps):
            images = batch(step, len(lanes)).view(-1, *model.image_shape).float()
            keys = fork(lanes, "train", seed, step)
            area = self.area * (_LEAST_AREA + _AREA_SPREAD * uniform(keys + 1, 1)[:, 0])
            with torch.enable_grad():
                patched = place(torch.cat([colours, opacity]), images, area, keys, threat).flatten(
                    1
                )
            _, gradient = model.run(patched.detach(), loss)
            optimiser.zero_grad()
            patched.backward(-gradient.nan_to_num(0, 0, 0))
            optimiser.param_groups[0]["lr"] = cosine(step, self.steps, 0.1, 0.005)
            optimiser.step()
            colours.data.clamp_(0, 1)
            report(step + 1)
        return torch.cat([colours.detach(), opacity])
