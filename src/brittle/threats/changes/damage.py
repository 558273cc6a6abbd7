"""Changes that put something into the picture."""

from collections.abc import Sequence

import torch
from torch import Tensor

from brittle.budgets import check_budgets
from brittle.randomness import normal
from brittle.runs.wording import Wording
from brittle.threats.changes.base import Change, Strengths, column, in_groups
from brittle.threats.codecs import recoded


class SensorNoise(Change):
    name = title = "noise"
    meaning = "the standard deviation of Gaussian noise on each pixel value"
    phrase = "noise of {}"
    unit = ""
    on_photos = Strengths(8 / 255, 25 / 255, 50 / 255)
    on_small_images = Strengths(5 / 255, 15 / 255, 30 / 255)

    @property
    def strengths(self) -> Strengths:
        return Strengths(*(share * self.span for share in super().strengths))

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        keys = (parameters[:, 1] * 2**24).int()
        noise = normal(keys, images[0].numel()).to(images).view_as(images)
        return images + column(parameters[:, 0] / self.span) * noise

    def wording(self) -> Wording:
        return super().wording().model_copy(update={"span": self.span})

    def check(self, budgets: Sequence[float]) -> None:
        check_budgets(budgets, "linf", (self.low, self.high), "noise")


class Jpeg(Change):
    name, title = "jpeg", "JPEG"
    meaning = "100 minus the JPEG quality"
    phrase = "JPEG at {}"
    unit = ""
    on_photos, on_small_images = Strengths(50, 85, 95), Strengths(25, 60, 80)
    possible = 99
    texture = "jagged"
    channels = (1, 3)

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        qualities = 100 - self.reached(parameters[:, 0])
        return in_groups(images, qualities, lambda rows, quality: recoded(images[rows], quality))

    def reached(self, strengths: Tensor) -> Tensor:
        return (strengths + 1e-3).floor()

    def budgets_to_show(self, distances: Sequence[float]) -> list[float]:
        most = self.strengths.most
        return [*map(float, range(0, int(most), 10)), float(most)]

    def wording(self) -> Wording:
        return super().wording().model_copy(update={"is_lost_quality": True})


class Occlusion(Change):
    name = title = "occlusion"
    meaning = "the share of the image that a grey box hides, in a random place"
    phrase = "a box over {} of the image"
    on_photos, on_small_images = Strengths(0.05, 0.15, 0.25), Strengths(0.03, 0.1, 0.2)
    texture = "uneven"

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        down, across = (
            _covered(images.shape[axis], parameters[:, 0].sqrt(), parameters[:, axis - 1])
            for axis in (2, 3)
        )
        return images.lerp(images.new_tensor(0.5), down[:, None, :, None] * across[:, None, None])


def _covered(pixels: int, share: Tensor, place: Tensor) -> Tensor:
    """[rows, pixels]: how much of each lies under the box, so that its area is exact."""
    length = share[:, None] * pixels
    start = place[:, None] * (pixels - length) - torch.arange(pixels).to(share)
    return (start + length).clamp(0, 1) - start.clamp(0, 1)
