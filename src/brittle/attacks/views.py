"""A guide's gradient through a random view of the image.

What fools one model from every angle, at every scale, is far likelier to fool another.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from brittle.models.guide import Guide, SliceLoss
from brittle.randomness import fork, uniform
from brittle.rows import Rowwise
from brittle.threats.norms.ball import unit_length

# The most that a view turns (in radians), zooms, stretches and shifts (in half sides).
_EXTENT = (0.2, 0.25, 0.1, 0.1, 0.1)
_HAZE = 0.5  # blurred activations leave out the detail that is this network's alone
_SMOOTHING = 0.7 / 224  # of the side
_LEAST_SIDE = 8
_STRENGTHS, _TRIES = (1.0, 0.3), 2


@dataclass
class Views(Rowwise):
    """For each image, how far its views may go."""

    strength: Tensor
    mirrors: Tensor

    @classmethod
    def suited_to(cls, guide: Guide, x: Tensor, keys: Tensor) -> Self:
        """As far as the guide still knows the image, which rules out a mirrored digit."""
        views = cls(torch.zeros_like(x[:, 0]), torch.zeros_like(keys, dtype=torch.bool))
        if not _has_views(guide):
            return views
        images, clean = x.view(-1, *guide.shape), guide.logits(x)
        likely = clean.topk(1 + clean.shape[1] // 200).indices  # of many classes, some are alike

        def is_known(rows: Tensor, seen: Tensor) -> Tensor:
            return (guide.logits(seen.flatten(1)).argmax(1, keepdim=True) == likely[rows]).any(1)

        mirrors = is_known(~views.mirrors, images.flip(3))
        for strength in _STRENGTHS:
            for attempt in range(_TRIES):
                if (todo := views.strength == 0).any():
                    tried = cls(views.strength[todo] + strength, views.mirrors[todo])
                    seen = tried.of(images[todo], fork(keys[todo], "suits", attempt))
                    views.strength[todo] = is_known(todo, seen).to(x) * strength
        return cls(views.strength, mirrors & (views.strength > 0))

    def of(self, images: Tensor, keys: Tensor) -> Tensor:
        dice = (2 * uniform(keys, 6) - 1).to(images)
        reach = self.strength[:, None] * images.new_tensor(_EXTENT)
        turn, zoom, stretch, right, down = (dice[:, :5] * reach).unbind(1)
        wide = (zoom + stretch).exp() * torch.where(self.mirrors, dice[:, 5].sign(), 1)
        high, cos, sin = (zoom - stretch).exp(), turn.cos(), turn.sin()
        matrix = torch.stack([wide * cos, -high * sin, right, wide * sin, high * cos, down], 1)
        grid = F.affine_grid(matrix.view(-1, 2, 3), list(images.shape), align_corners=False)
        return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)

    def slope(self, guide: Guide, x: Tensor, loss: SliceLoss, keys: Tensor) -> Tensor:
        """The direction of the gradient at a fresh view of each of the flat images `x`."""
        haze = _HAZE * self.strength
        if not _has_views(guide):
            return unit_length(guide.gradient(x, loss)[1].nan_to_num(0, 0, 0))
        with torch.enable_grad():
            images = x.detach().view(-1, *guide.shape).requires_grad_()
            seen = self.of(images, keys).flatten(1)
        at_view = guide.gradient(seen.detach(), loss, haze)[1].nan_to_num(0, 0, 0)
        (gradient,) = torch.autograd.grad(seen, images, at_view.to(seen))
        return unit_length(_smoothed(gradient).flatten(1))


def _has_views(guide: Guide) -> bool:
    return len(guide.shape) == 3 and min(guide.shape[1:]) >= _LEAST_SIDE


def _smoothed(images: Tensor) -> Tensor:
    from kornia.filters import gaussian_blur2d  # slow to import

    sigma = _SMOOTHING * min(images.shape[2:])
    return gaussian_blur2d(images, 2 * round(2.5 * sigma) + 1, (sigma, sigma))
