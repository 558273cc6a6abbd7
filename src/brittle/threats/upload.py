"""What happens to a file on its way to the model: it is resized, or saved as JPEG."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from PIL.Image import Resampling
from torch import Tensor

from brittle.budgets import Bounds
from brittle.data.preprocessing import Size
from brittle.errors import BrittleError
from brittle.threats.codecs import by_pillow, recoded, resized
from brittle.threats.smooth_jpeg import smooth_jpeg

_STEP = re.compile(r"(jpe?g|resize|png)(?:\s*[:=]?\s*([0-9]*\.?[0-9]+)\s*(%|px)?)?")
_USUAL_QUALITY = 75
_MOST_STEPS, _MOST_SIDE, _MOST_SHARE = 20, 4096, 4


@dataclass(frozen=True)
class _Png:
    def __str__(self) -> str:
        return "png"

    def __call__(self, images: Tensor) -> Tensor:
        return images


@dataclass(frozen=True)
class _Jpeg:
    quality: int

    def __str__(self) -> str:
        return f"jpeg:{self.quality}"

    def __call__(self, images: Tensor) -> Tensor:
        real = recoded(images, self.quality)
        if not images.requires_grad:
            return real
        return _sloped_like(smooth_jpeg(images, self.quality), real)


@dataclass(frozen=True)
class _Resize:
    amount: float
    is_share: bool  # or else the shorter side in pixels

    def __str__(self) -> str:
        return f"resize:{self.amount * 100:g}%" if self.is_share else f"resize:{self.amount:g}"

    def __call__(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        share = self.amount if self.is_share else self.amount / min(height, width)
        size = max(1, round(height * share)), max(1, round(width * share))
        if min(size) > _MOST_SIDE:
            raise BrittleError(f"--through would enlarge the image past {_MOST_SIDE:,} pixels.")
        return _rescaled(images, size)


@dataclass(frozen=True)
class Upload:
    """Steps that act on an 8-bit file, which is brought back to the model's size after them."""

    steps: tuple[_Png | _Jpeg | _Resize, ...]

    @classmethod
    def parse(cls, through: str | Sequence[str]) -> Self:
        joined = ",".join(map(str, through)) if isinstance(through, list | tuple) else str(through)
        texts = [text.strip() for text in re.split(r"[,+>;]", joined.lower()) if text.strip()]
        if not 0 < len(texts) <= _MOST_STEPS:
            raise BrittleError(
                f"Give --through 1 to {_MOST_STEPS} steps, as in resize:50%,jpeg:75."
            )
        return cls(tuple(map(_parse_step, texts)))

    def __str__(self) -> str:
        return ",".join(map(str, self.steps))

    def __call__(self, images: Tensor, bounds: Bounds) -> Tensor:
        low, span = bounds[0], bounds[1] - bounds[0]
        pictures = _in_levels((images - low) / span)
        for step in self.steps:
            pictures = step(pictures)
        if pictures.shape != images.shape:
            pictures = _rescaled(pictures, (images.shape[2], images.shape[3]))
        return pictures * span + low


def _parse_step(text: str) -> _Png | _Jpeg | _Resize:
    kind, number, unit = match.groups() if (match := _STEP.fullmatch(text)) else ("", None, None)
    amount = float(number or "nan")
    if kind == "png" and not number:
        return _Png()
    if kind in ("jpeg", "jpg") and unit != "px" and (not number or amount in range(1, 101)):
        return _Jpeg(int(amount) if number else _USUAL_QUALITY)
    if kind == "resize":
        share = amount / 100 if unit == "%" else amount
        if unit != "px" and 0 < share <= _MOST_SHARE:
            return _Resize(share, is_share=True)
        if unit != "%" and amount in range(1, _MOST_SIDE + 1):
            return _Resize(amount, is_share=False)
    raise BrittleError(
        f"Cannot use {text!r} with --through. Write jpeg:75 (a quality from 1 to 100), resize:50%, "
        "resize:128 (the shorter side) or png, or several joined by commas."
    )


def _rescaled(pictures: Tensor, size: Size) -> Tensor:
    """By Pillow, which rounds between its two passes, with the slope of torch's resize."""
    real = by_pillow(pictures, lambda picture: picture.resize(size[::-1], Resampling.BILINEAR))
    return _sloped_like(resized(pictures, size), real) if pictures.requires_grad else real


def _in_levels(pictures: Tensor) -> Tensor:
    return _sloped_like(pictures, (255 * pictures.detach()).round().clamp(0, 255) / 255)


def _sloped_like(smooth: Tensor, real: Tensor) -> Tensor:
    return real + (smooth - smooth.detach()).to(real) if torch.is_grad_enabled() else real
