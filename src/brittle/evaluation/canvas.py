"""A model that takes a whole photograph, through its own resize and crop."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from brittle.data.decode import to_picture
from brittle.data.preprocessing import Preprocessing, to_levels
from brittle.models.classifier import Classifier
from brittle.threats import Threat

_MOST_VALUES = 2**20  # of a canvas, unless the model's own input calls for more
_BLOCKS_PER_INPUT_PIXEL = 2  # along each side, at least


class _After(nn.Module):
    def __init__(self, step: Callable[[Tensor], Tensor], module: nn.Module) -> None:
        super().__init__()
        self.step, self.module = step, module

    def forward(self, x: Tensor) -> object:
        return self.module(self.step(x))


def _after(
    step: Callable[[Tensor], Tensor], classifier: Classifier, shape: tuple[int, ...]
) -> Classifier:
    module = _After(step, classifier.module)
    return replace(classifier, module=module, shape=shape, channels_last=False)


def at_own_size(
    classifier: Classifier, preprocessing: Preprocessing, threat: Threat, shape: tuple[int, ...]
) -> Classifier:
    """For verdicts on 8-bit pictures of `shape`, which go through the real preprocessing."""

    def preprocess(x: Tensor) -> Tensor:
        pictures = (to_picture(threat.to_levels(image.float())) for image in x)
        return threat.from_levels(torch.stack([*map(preprocessing, pictures)])).to(x)

    return _after(preprocess, classifier, shape)


class Canvas:
    """What an attack paints on: the photograph with one value for each block of pixels.

    The resize averages finer detail away, so an attack loses next to nothing by changing whole
    blocks, and its time and memory no longer grow with the photograph.
    """

    def __init__(self, photo: Image.Image, preprocessing: Preprocessing, threat: Threat) -> None:
        self.photo, self.preprocessing, self.threat = photo, preprocessing, threat
        self._pixels = np.atleast_3d(np.asarray(photo))
        side = self._block_side()
        size = round(photo.width / side), round(photo.height / side)
        self._levels = to_levels(photo.resize(size, Image.Resampling.BOX))
        self.start = threat.from_levels(self._levels)
        self._drift = self._exact(self.start[None]) - self._resized(self.start[None])

    def classifier(self, classifier: Classifier, *, exact: bool) -> Classifier:
        """If `exact`, its values are those of the real 8-bit file and preprocessing."""
        return _after(partial(self._preprocess, exact=exact), classifier, tuple(self.start.shape))

    def painted(self, x: Tensor) -> Image.Image:
        """The photograph, with each block changed as much as its value in `x` is."""
        levels = self.threat.to_levels(x.detach().float().cpu()).view(self.start.shape).round()
        change = (levels - self._levels).short().permute(1, 2, 0).numpy()
        for axis in (1, 0):
            pixels, blocks = self._pixels.shape[axis], change.shape[axis]
            change = change.take((2 * np.arange(pixels) + 1) * blocks // (2 * pixels), axis)
        change += self._pixels
        painted = change.clip(0, 255, out=change).astype(np.uint8)
        return Image.fromarray(painted.squeeze(2) if painted.shape[2] == 1 else painted)

    def _block_side(self) -> float:
        if self.preprocessing.size is None:
            return 1.0
        height, width = self.preprocessing.resized(self.photo.height, self.photo.width)
        shrinking = min(self.photo.height / height, self.photo.width / width)
        wanted = math.sqrt(self._pixels.size / _MOST_VALUES)
        return max(1.0, min(wanted, shrinking / _BLOCKS_PER_INPUT_PIXEL))

    def _preprocess(self, x: Tensor, exact: bool) -> Tensor:
        smooth = self.threat.clip(self._resized(x) + self._drift.to(x))
        return self._exact(x) + (smooth - smooth.detach()) if exact else smooth

    def _exact(self, x: Tensor) -> Tensor:
        inputs = [self.preprocessing(self.painted(image)) for image in x]
        return self.threat.from_levels(torch.stack(inputs)).to(x)

    def _resized(self, x: Tensor) -> Tensor:
        """Close to the real resize and crop, and with a gradient."""
        if (size := self.preprocessing.size) is None:
            return x
        resized = self.preprocessing.resized(self.photo.height, self.photo.width)
        is_cubic = self.preprocessing.interpolation in ("bicubic", "lanczos")
        mode = "bicubic" if is_cubic else "bilinear"
        whole = F.interpolate(x.float(), resized, mode=mode, antialias=True).to(x)
        top, left = self.preprocessing.corner(*resized)
        # Negative padding crops, and a crop that is larger than the picture pads.
        bottom, right = size[0] + top - resized[0], size[1] + left - resized[1]
        return F.pad(whole, (-left, right, -top, bottom), value=self.threat.low)
