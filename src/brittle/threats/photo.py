"""A change to a whole photograph, which reaches the model through its own resize and crop."""

import math
from typing import Self

import numpy as np
import torch
from PIL import Image, ImageChops
from torch import Tensor
from torch.nn import functional as F

from brittle.data.decode import to_picture
from brittle.data.preprocessing import Preprocessing, to_levels
from brittle.data.samples import Samples
from brittle.runs.wording import Wording, norm_wording
from brittle.threats.base import Threat
from brittle.threats.norms.ball import Ball

_MOST_VALUES = 2**20  # of the blocks, unless the model's own input calls for more
_BLOCKS_PER_INPUT_PIXEL = 2  # along each side, at least


class Photograph(Threat):
    """Parameters: one value for each block of pixels. Sizes are those of the whole 8-bit file.

    The resize averages finer detail away, so an attack loses next to nothing by changing whole
    blocks, and its time and memory do not grow with the photograph.
    """

    images_at_once = 1
    photo: Image.Image
    blocks: Tensor  # the photograph's own levels, [channels, down, across]
    preprocessing: Preprocessing

    def __init__(self, ball: Ball) -> None:
        self.name, self._ball = ball.name, ball

    @property
    def ball(self) -> Ball:
        """The same norm, on the blocks."""
        return self._ball.within((self.low, self.high), tuple(self.blocks.shape))

    def on(self, samples: Samples, preprocessing: Preprocessing) -> Self:
        whole = Preprocessing(channels=preprocessing.channels)
        photo = to_picture(samples.pixels(whole, (0, 255))[0])
        side = _block_side(photo, preprocessing)
        size = round(photo.width / side), round(photo.height / side)
        blocks = to_levels(photo.resize(size, Image.Resampling.BOX))
        return self._with(photo=photo, blocks=blocks, preprocessing=preprocessing)

    def unchanged(self, origin: Tensor) -> Tensor:
        return self.from_levels(self.blocks).flatten().to(origin).expand(len(origin), -1)

    def random(self, origin: Tensor, eps: Tensor, keys: Tensor) -> Tensor:
        raise NotImplementedError("A photograph is only ever searched for its smallest change.")

    def render(self, origin: Tensor, parameters: Tensor) -> Tensor:
        inputs = [self.preprocessing(self.painted(row)) for row in parameters]
        return self.from_levels(torch.stack(inputs)).flatten(1).to(origin)

    def measure(self, origin: Tensor, parameters: Tensor) -> Tensor:
        return origin.new_tensor([self._distance(self.painted(row)) for row in parameters])

    def wording(self) -> Wording:
        return norm_wording(self.name, (self.low, self.high), None)

    def painted(self, parameters: Tensor) -> Image.Image:
        """The photograph, with each block changed as much as its one row of parameters says."""
        pixels = np.atleast_3d(np.asarray(self.photo))
        levels = self.to_levels(parameters.detach().float().cpu()).view(self.blocks.shape).round()
        change = (levels - self.blocks).short().permute(1, 2, 0).numpy()
        for axis in (1, 0):
            centres = 2 * np.arange(pixels.shape[axis]) + 1
            change = change.take(centres * change.shape[axis] // (2 * pixels.shape[axis]), axis)
        change += pixels
        painted = change.clip(0, 255, out=change).astype(np.uint8)
        return Image.fromarray(painted.squeeze(2) if painted.shape[2] == 1 else painted)

    def resized(self, blocks: Tensor) -> Tensor:
        """Close to the real resize and crop, and with a gradient."""
        if (size := self.preprocessing.size) is None:
            return blocks
        resized = self.preprocessing.resized(self.photo.height, self.photo.width)
        is_cubic = self.preprocessing.interpolation in ("bicubic", "lanczos")
        mode = "bicubic" if is_cubic else "bilinear"
        whole = F.interpolate(blocks.float(), resized, mode=mode, antialias=True).to(blocks)
        top, left = self.preprocessing.corner(*resized)
        # Negative padding crops, and a crop that is larger than the picture pads.
        bottom, right = size[0] + top - resized[0], size[1] + left - resized[1]
        return F.pad(whole, (-left, right, -top, bottom), value=self.low)

    def _distance(self, painted: Image.Image) -> float:
        """From how many values have moved by each number of levels, which needs no float copy."""
        histogram = ImageChops.difference(painted, self.photo).histogram()
        counts = np.reshape(histogram, (-1, 256)).sum(0)[1:]
        moves, order = np.arange(1, 256) * self.span / 255, self._ball.order
        if order == math.inf:
            return float(moves[counts > 0].max(initial=0))
        return float((counts @ moves**order) ** (1 / (order or 1)))


def _block_side(photo: Image.Image, preprocessing: Preprocessing) -> float:
    if preprocessing.size is None:
        return 1.0
    height, width = preprocessing.resized(photo.height, photo.width)
    shrinking = min(photo.height / height, photo.width / width)
    wanted = math.sqrt(photo.height * photo.width * len(photo.mode) / _MOST_VALUES)
    return max(1.0, min(wanted, shrinking / _BLOCKS_PER_INPUT_PIXEL))
