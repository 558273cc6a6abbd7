"""Telling a fourth band that is transparency from one that was measured, such as infrared."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.TiffImagePlugin import EXTRASAMPLES, TiffImageFile

_UNSPECIFIED, PREMULTIPLIED = 0, 1  # what a TIFF says of a band beyond its colours
_LEFT_OUT = "the bands after the third hold measurements, not transparency, and were left out"
_ON_WHITE = (
    "the fourth band was taken as transparency and laid on white, though little of it is opaque. "
    "If it is a measurement, save only the first three bands"
)


def fourth_band(image: Image.Image, band: NDArray[Any] | None) -> tuple[bool, str | None]:
    """Whether `band` is a measurement, and a remark wherever that could be doubted.

    Most programs mark any fourth band of a TIFF as transparency, so its values have to decide.
    """
    declared = declared_band(image)
    if declared == _UNSPECIFIED:
        return True, _LEFT_OUT
    if band is None or declared == PREMULTIPLIED or _is_cut_out(band):
        return False, None
    if image.format == "TIFF" and band.min() < band.max():
        return True, _LEFT_OUT
    return False, _ON_WHITE


def declared_band(image: Image.Image) -> int | None:
    declared = image.tag_v2.get(EXTRASAMPLES) if isinstance(image, TiffImageFile) else None
    return int(declared[0]) if declared else None


def _is_cut_out(band: NDArray[Any]) -> bool:
    """Transparency leaves most of what can be seen opaque; a measurement is seldom at its top."""
    opaque = np.count_nonzero(band >= 0.98 * np.iinfo(band.dtype).max)
    return bool(2 * opaque >= np.count_nonzero(band) > 0)
