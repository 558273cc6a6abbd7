"""A sticker that is put somewhere on the image. ε is the share of the image that it covers."""

import math

import torch
from torch import Tensor

from brittle.randomness import uniform
from brittle.runs.wording import Wording, patch_wording
from brittle.threats.base import Threat

SHAPES = ("round", "square")
_MOST_DEGREES = 22.5
_LIGHTING = 0.1  # the most that contrast and brightness each vary by


def blank(shape: str, area: float, image_shape: tuple[int, ...]) -> Tensor:
    """A grey patch [channels + 1, side, side] from 0 to 1, whose last channel is its opacity."""
    channels, height, width = image_shape
    filled = math.pi / 4 if shape == "round" else 1
    side = max(3, round(math.sqrt(area * height * width / filled)))
    axis = torch.arange(side) - (side - 1) / 2
    inside = axis[:, None].hypot(axis) <= (side / 2 if shape == "round" else side)
    return torch.cat([torch.full((channels, side, side), 0.5), inside[None].float()])


class Patch(Threat):
    """Parameters: the area, then from −1 to 1 its place across and down, turn and lighting."""

    name = "area"
    sticker: Tensor  # as from `blank`

    def __init__(self, outline: str) -> None:
        self.outline = outline

    def showing(self, sticker: Tensor) -> Patch:
        return self._with(sticker=sticker)

    def unchanged(self, origin: Tensor) -> Tensor:
        return origin.new_zeros(len(origin), 6)

    def random(self, origin: Tensor, eps: Tensor, keys: Tensor) -> Tensor:
        return torch.cat([eps[:, None], 2 * uniform(keys, 5) - 1], 1).to(origin)

    def render(self, origin: Tensor, parameters: Tensor) -> Tensor:
        sticker = self.sticker.to(origin)
        gain, offset = (_LIGHTING * parameters[:, column, None, None, None] for column in (4, 5))
        lit = ((sticker[:-1] - 0.5) * (1 + gain) + 0.5 + offset).clamp(0, 1)
        layers = torch.cat([lit, torch.ones_like(lit[:, :1])], 1) * sticker[-1]
        placed = self._placed(layers, parameters)
        colour, opacity = placed[:, :-1], placed[:, -1:]
        uncovered = origin.view(-1, *self.image_shape) * (1 - opacity)
        return self.clip(uncovered + colour * self.span + opacity * self.low).flatten(1)

    def measure(self, origin: Tensor, parameters: Tensor) -> Tensor:
        """What it really covers, whatever area was asked for."""
        opacity = self.sticker[-1:].to(origin).expand(len(origin), -1, -1, -1)
        return self._placed(opacity, parameters).mean((1, 2, 3))

    def allowance(self, eps: Tensor) -> Tensor:
        """Its outline falls on whole pixels, which may add a quarter of one all round, and one."""
        pixel = 1 / math.prod(self.image_shape[1:])
        return eps + (eps * pixel).sqrt() + pixel * (eps > 0)

    def wording(self) -> Wording:
        return patch_wording(self.outline)

    def _placed(self, layers: Tensor, parameters: Tensor) -> Tensor:
        from kornia.geometry.transform import get_affine_matrix2d, warp_affine  # slow to import

        _, height, width = self.image_shape
        opacity = self.sticker[-1].detach().to(layers)
        side, is_there = len(opacity), parameters[:, 0] > 0
        area = parameters[:, 0].where(is_there, 1.0)
        scale = (area * height * width / opacity.sum()).sqrt()
        angle = parameters[:, 3] * _MOST_DEGREES
        # A turned square needs more room than a disc to stay inside the image.
        extent = scale * side
        if self.outline == "square":
            extent = extent * (angle.deg2rad().cos() + angle.deg2rad().sin().abs())
        room = (layers.new_tensor([width, height]) - extent[:, None]).clamp_min(0)
        centre = layers.new_full((len(layers), 2), (side - 1) / 2)
        shift = layers.new_tensor([width - 1, height - 1]) / 2 - centre
        shift = shift + parameters[:, 1:3] * room / 2
        matrix = get_affine_matrix2d(shift, centre, scale[:, None].expand(-1, 2), angle)
        return warp_affine(layers, matrix[:, :2], (height, width)) * is_there.view(-1, 1, 1, 1)
