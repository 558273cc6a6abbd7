"""Image files with more than 8 bits, read at their full depth."""

import io
from typing import Any

import imagecodecs
import numpy as np
import tifffile
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, TiffImageFile
from torch import Tensor

from brittle.data.bands import PREMULTIPLIED, declared_band, fourth_band

SIXTEEN_BITS = 65535


def is_deep(image: Image.Image) -> bool:
    """`image` has been opened, but not loaded."""
    if image.mode.startswith(("I", "F")):
        return True
    if isinstance(image, PngImageFile):
        return any(";16" in str(tile.args) for tile in image.tile)
    is_colour = image.mode in ("RGB", "RGBA")
    return is_colour and isinstance(image, TiffImageFile) and 16 in image.tag_v2[BITSPERSAMPLE]


def read_deep(image: Image.Image, content: bytes) -> tuple[Tensor, str | None]:
    """Upright floats [1 or 3, height, width] from 0 to 1, and any remark."""
    if image.mode.startswith(("I", "F")):
        ImageOps.exif_transpose(image, in_place=True)
        return _grey(image)[None], None
    values = _colour(image, content)
    colours = 3 if values.shape[2] >= 3 else 1
    pixels = values[..., :colours] / np.float32(SIXTEEN_BITS)
    band = values[..., colours] if values.shape[2] > colours else None
    is_measurement, remark = fourth_band(image, band)
    if band is not None and not is_measurement:
        alpha = band[..., None] / np.float32(SIXTEEN_BITS)
        shown = pixels if declared_band(image) == PREMULTIPLIED else pixels * alpha
        pixels = shown + (1 - alpha)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    upright = [_upright(pixels[..., i], orientation) for i in range(colours)]
    return torch.from_numpy(np.stack(upright)).clamp(0, 1), remark


def _grey(image: Image.Image) -> Tensor:
    values, full = np.asarray(image), 1 if image.mode == "F" else SIXTEEN_BITS
    if not 0 <= values.min() <= values.max() <= full:
        raise ValueError(f"its values run from {values.min()} to {values.max()}, not 0 to {full}")
    pixels = torch.from_numpy(values.astype(np.float32)) / full
    # X-ray scans often store white as zero, which Pillow follows only up to 8 bits.
    is_tiff = isinstance(image, TiffImageFile)
    is_negative = is_tiff and image.getexif().get(PHOTOMETRIC_INTERPRETATION) == 0
    return 1 - pixels if is_negative else pixels


def _colour(image: Image.Image, content: bytes) -> NDArray[Any]:
    """[height, width, bands]. Pillow would keep only the upper 8 bits."""
    if image.format == "PNG":
        return np.asarray(imagecodecs.png_decode(content))
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        return np.moveaxis(page.asarray(), page.axes.index("S"), -1)


def _upright(band: NDArray[Any], orientation: int) -> NDArray[Any]:
    image = Image.fromarray(band)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return np.asarray(ImageOps.exif_transpose(image))
