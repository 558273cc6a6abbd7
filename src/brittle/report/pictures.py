"""Stored pixels as pictures that people can look at."""

import base64
import io
from typing import Any

import numpy as np
from skimage.metrics import structural_similarity

from brittle.runs.store import EXACT_UP_TO, Pixels, as_picture


def difference(
    original: Pixels, attacked: Pixels, gain: float | None = None
) -> tuple[Pixels, float]:
    """The change around mid-grey, and its gain: by default the one that fills the range."""
    change = attacked - original
    gain = gain or max(1.0, 0.5 / (float(np.abs(change).max()) or 0.5))
    return (0.5 + gain * change).clip(0, 1), gain


def visibility(original: Pixels, attacked: Pixels) -> tuple[float, float]:
    """PSNR in dB and SSIM, which is NaN for pictures too small for its window."""
    with np.errstate(divide="ignore"):
        psnr = float(-10 * np.log10(np.square(original - attacked, dtype=float).mean()))
    if min(original.shape[:2]) < 7:
        return psnr, float("nan")
    middle = tuple(slice(max(0, side // 2 - 512), side // 2 + 512) for side in original.shape[:2])
    ssim = structural_similarity(original[middle], attacked[middle], data_range=1, channel_axis=2)
    return psnr, float(ssim)


def data_url(pixels: Pixels, largest: int, most_bytes: int, smooth: bool = True) -> str:
    """As good a picture as fits in `most_bytes`."""
    picture = as_picture(pixels, largest, smooth)
    exact: list[dict[str, Any]] = [{"lossless": True}] if max(picture.size) <= EXACT_UP_TO else []
    lossy = [{"quality": quality} for quality in (92, 75, 40, 10, 0) if smooth or quality < 92]
    for options in (*exact, *lossy):
        picture.save(buffer := io.BytesIO(), "WEBP", method=1, **options)
        if buffer.tell() <= most_bytes:
            break
    return embedded(buffer.getvalue(), "webp")


def embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
