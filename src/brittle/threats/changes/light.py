"""Poor light and a wrong white balance. Each is a plain product, with a factor for each image."""

import torch
from torch import Tensor

from brittle.threats.changes.base import Change, Strengths, column


class Darker(Change):
    name = title = "darker"
    meaning = "the share of each pixel's value that is taken away"
    phrase = "an image {} darker"
    on_photos = on_small_images = Strengths(0.4, 0.75, 0.9)

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        return images * column(1 - parameters[:, 0])


class Brighter(Change):
    name = title = "brighter"
    meaning = "the share by which each pixel's value grows, as far as white"
    phrase = "an image {} brighter"
    on_photos = on_small_images = Strengths(0.25, 0.6, 1.0)
    possible = 5.0

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        return images * column(1 + parameters[:, 0])


class Contrast(Change):
    name = title = "contrast"
    meaning = "the share of the way that each pixel moves to the image's mean grey"
    phrase = "{} less contrast"
    on_photos = on_small_images = Strengths(0.4, 0.7, 0.85)

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        # Whole numbers add up alike in any order, so the batch cannot change the result.
        total = (images * 2**16).round().long().sum((1, 2, 3), keepdim=True)
        grey = total.to(images) / (2**16 * images[0].numel())
        return images.lerp(grey, column(parameters[:, 0]))


class ColourCast(Change):
    name, title = "colour-cast", "colour cast"
    meaning = "the share by which a random hue gains, and its opposite loses"
    phrase = "a colour cast of {}"
    on_photos = on_small_images = Strengths(0.1, 0.3, 0.5)
    channels = (3,)

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        hues = parameters[:, 1:2] - torch.arange(3).to(images) / 3
        gains = 1 + parameters[:, :1] * (2 * torch.pi * hues).cos()
        return images * gains[:, :, None, None]
