"""A camera that is nearer, or held askew."""

import torch
from torch import Tensor
from torch.nn import functional as F

from brittle.randomness import uniform
from brittle.threats.changes.base import Change, Strengths

_SHIFT_PER_DEGREE = 1 / 300  # of a side


class Zoom(Change):
    name = title = "zoom"
    meaning = "how much larger the middle of the image becomes"
    phrase = "a zoom of {}"
    on_photos, on_small_images = Strengths(0.2, 0.6, 1.0), Strengths(0.1, 0.3, 0.5)
    possible = 5.0
    texture = "uneven"

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        scale = 1 / (1 + parameters[:, 0])
        zero = torch.zeros_like(scale)
        return _warped(images, [scale, zero, zero, zero, scale, zero])


class Pose(Change):
    """Parameters: the turn, and the shifts across and down, each in the unit of ε."""

    name = title = "pose"
    meaning = "the largest turn in degrees, with a shift of up to ε/3 percent of each side"
    phrase = "a tilt of up to {} with a small shift"
    unit = "°"
    on_photos = on_small_images = Strengths(5, 15, 30)
    possible = 180

    def random(self, origin: Tensor, eps: Tensor, keys: Tensor) -> Tensor:
        """The whole turn one way or the other, with any shift."""
        dice = 2 * uniform(keys, 3).to(origin) - 1
        return eps[:, None] * torch.cat([dice[:, :1].sign(), dice[:, 1:]], 1)

    def measure(self, origin: Tensor, parameters: Tensor) -> Tensor:
        return parameters.abs().amax(1)

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        turn, aspect = parameters[:, 0].deg2rad(), images.shape[2] / images.shape[3]
        right, down = (2 * _SHIFT_PER_DEGREE * parameters[:, 1:]).unbind(1)
        cos, sin = turn.cos(), turn.sin()
        return _warped(images, [cos, -sin * aspect, right, sin / aspect, cos, down])


def _warped(images: Tensor, matrix: list[Tensor]) -> Tensor:
    """`matrix` gives, row by row, where each pixel comes from; both sides run from −1 to 1."""
    theta = torch.stack(matrix, 1).view(-1, 2, 3)
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
