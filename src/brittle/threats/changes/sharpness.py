"""Changes that take detail away."""

import torch
from torch import Tensor
from torch.nn import functional as F

from brittle.threats.changes.base import Change, Strengths, column, in_groups
from brittle.threats.codecs import resized

_SIGMAS_KEPT = 3


class Blur(Change):
    name = title = "blur"
    meaning = "the standard deviation of a Gaussian blur, in pixels"
    phrase = "a blur of {}"
    unit = " px"
    on_photos, on_small_images = Strengths(1, 3, 6), Strengths(0.5, 1, 1.5)
    possible = 0.25

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        sigma = parameters[:, :1].clamp_min(0.01).expand(-1, 2)

        def blurred(rows: Tensor, radius: int) -> Tensor:
            from kornia.filters import gaussian_blur2d  # slow to import

            return gaussian_blur2d(images[rows], 2 * radius + 1, sigma[rows])

        return in_groups(images, (_SIGMAS_KEPT * sigma[:, 0]).ceil(), blurred)


class MotionBlur(Change):
    name, title = "motion-blur", "motion blur"
    meaning = "how many pixels the camera moves, along a line in a random direction"
    phrase = "a camera shake of {}"
    unit = " px"
    on_photos, on_small_images = Strengths(4, 12, 30), Strengths(2, 4, 7)
    possible = 0.5

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        # In a few widths, so that batches stay whole, and each wider than half of the line.
        step = max(1, self.side // 14)
        borders = step * ((parameters[:, 0] / 2 + 1) / step).ceil()
        return in_groups(
            images, borders, lambda rows, border: _smeared(images[rows], parameters[rows], border)
        )


def _smeared(images: Tensor, parameters: Tensor, border: int) -> Tensor:
    """By the line's spectrum, since Kornia's kernels come only in odd lengths."""
    padded = F.pad(images, [border] * 4, mode="reflect")
    height, width = padded.shape[2:]
    down = torch.fft.fftfreq(height).to(images)[:, None]
    across = torch.fft.rfftfreq(width).to(images)
    length, angle = column(parameters[:, 0]), column(parameters[:, 1]) * torch.pi
    line = torch.sinc(length * (across * angle.cos() + down * angle.sin()))
    smeared: Tensor = torch.fft.irfft2(torch.fft.rfft2(padded).mul_(line), (height, width))
    return smeared[..., border:-border, border:-border]


class LowResolution(Change):
    name, title = "low-resolution", "low resolution"
    meaning = "the share of the pixels along each side that is lost before it is scaled up again"
    phrase = "a resolution {} lower"
    on_photos, on_small_images = Strengths(0.5, 0.75, 0.85), Strengths(0.2, 0.4, 0.6)
    texture = "uneven"

    def reached(self, strengths: Tensor) -> Tensor:
        return 1 - self._sides(strengths) / self.side

    def _sides(self, strengths: Tensor) -> Tensor:
        return (self.side * (1 - strengths) - 1e-3).ceil().clamp_min(1)

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        height, width = images.shape[2:]

        def coarser(rows: Tensor, side: int) -> Tensor:
            size = round(height * side / self.side), round(width * side / self.side)
            return resized(resized(images[rows], size), (height, width))

        return in_groups(images, self._sides(parameters[:, 0]), coarser)
