"""A stand-in for JPEG on the backward pass, in a few dozen operations."""

import io
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

# Brightness and two colour differences from RGB, as JFIF defines them.
_TO_YCC = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))
_GREY, _SLOPE_OUT_OF_RANGE = 128 / 255, 0.02


class _Blocks(NamedTuple):
    """Between a block's 64 values and its coefficients, in units of their rounding steps."""

    encode: Tensor
    decode: Tensor


class _Codec(NamedTuple):
    to_ycc: Tensor
    to_rgb: Tensor
    brightness: _Blocks
    colour: _Blocks


def smooth_jpeg(images: Tensor, quality: int) -> Tensor:
    """Steepest where a coefficient is about to be rounded the other way, which is where a change
    is amplified and not erased."""
    codec, (height, width) = _codec(quality, images.device), images.shape[2:]
    centred = F.pad(images.float() - _GREY, (0, -width % 16, 0, -height % 16), "replicate")
    is_grey = images.shape[1] == 1
    decoded = _rounded(centred, codec.brightness) if is_grey else _in_colour(centred, codec)
    decoded = decoded[..., :height, :width] + _GREY
    return decoded.clamp(0, 1).lerp(decoded, _SLOPE_OUT_OF_RANGE)


def _in_colour(images: Tensor, codec: _Codec) -> Tensor:
    brightness, colour = F.conv2d(images, codec.to_ycc).split([1, 2], 1)
    colour = _rounded(F.avg_pool2d(colour, 2), codec.colour)
    colour = F.interpolate(colour, scale_factor=2, mode="bilinear")
    return F.conv2d(torch.cat([_rounded(brightness, codec.brightness), colour], 1), codec.to_rgb)


def _rounded(planes: Tensor, blocks: _Blocks) -> Tensor:
    cut = F.pixel_unshuffle(planes.contiguous()[:, :, None], 8)
    coefficients = cut.movedim(2, -1) @ blocks.encode
    nearest = coefficients.round()  # which a blurred gradient passes straight through
    rebuilt = (nearest + (coefficients - nearest) ** 3) @ blocks.decode
    return F.pixel_shuffle(rebuilt.movedim(-1, 2), 8).squeeze(2)


@cache
def _codec(quality: int, device: torch.device) -> _Codec:
    def constant(array: np.ndarray) -> Tensor:
        with torch.inference_mode(False):  # it outlives the call, and may meet a gradient
            return torch.tensor(array, dtype=torch.float32, device=device)

    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "JPEG", quality=quality)
    tables = Image.open(file).quantization  # type: ignore[attr-defined]
    cosines = np.cos(np.outer(np.arange(8) + 0.5, np.arange(8)) * np.pi / 8)
    cosines /= np.linalg.norm(cosines, axis=0)
    basis, to_ycc = np.kron(cosines, cosines), np.array(_TO_YCC)
    brightness, colour = (
        _Blocks(constant(basis / steps), constant((basis * steps).T))
        for steps in (np.array(tables[plane]) / 255 for plane in (0, 1))
    )
    to_rgb = np.linalg.inv(to_ycc)
    return _Codec(
        constant(to_ycc[..., None, None]), constant(to_rgb[..., None, None]), brightness, colour
    )
