"""From a picture to the pixels that a model sees: resize and crop, but no normalisation."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from brittle.data.decode import MODEL_INPUT, MOST_PIXELS, Picture
from brittle.errors import BrittleError

_LUMA = torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)  # as Pillow makes grey
Size = tuple[int, int]  # height, width
Interpolation = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]


class Preprocessing(BaseModel):
    model_config = ConfigDict(frozen=True)

    size: Size | None = None  # null takes pictures as they are
    # Before the centre crop: the shorter side, or both sides. Null just covers `size`.
    resize: int | Size | None = None
    interpolation: Interpolation = "bilinear"
    # Where a crop cannot be centred, torchvision rounds half to even and transformers down.
    crop_rounding: Literal["even", "down"] = "even"
    channels: int | None = None  # null keeps grey pictures grey

    def resized(self, height: int, width: int) -> Size:
        assert self.size is not None
        if isinstance(self.resize, tuple):
            return self.resize
        top, side = (self.resize, self.resize) if self.resize else self.size
        if top * width >= side * height:
            return top, max(side, int(top * width / height))
        return max(top, int(side * height / width)), side

    def corner(self, height: int, width: int) -> Size:
        """The top and left of the crop, in a picture that has been resized."""
        assert self.size is not None
        rounded = round if self.crop_rounding == "even" else int
        top, left = (height - self.size[0]) / 2, (width - self.size[1]) / 2
        # Below zero the crop pads with black, and an odd row or column goes at the end.
        return rounded(top) if top > 0 else int(top), rounded(left) if left > 0 else int(left)

    def coloured(self, picture: Image.Image) -> Image.Image:
        mode = {1: "L", 3: "RGB"}.get(self.channels or 0, picture.mode)
        return picture if picture.mode == mode else picture.convert(mode)

    def __call__(self, picture: Image.Image) -> Tensor:
        """uint8 [channels, height, width]."""
        is_ready = MODEL_INPUT in picture.info and picture.size[::-1] == self.size
        picture = self.coloured(picture)
        if self.size and not is_ready:
            height, width = self.resized(picture.height, picture.width)
            if height * width > MOST_PIXELS:
                raise BrittleError(f"A picture of {picture.size} is too narrow. Crop or remove it.")
            picture = picture.resize((width, height), self.resampling)
            top, left = self.corner(height, width)
            picture = picture.crop((left, top, left + self.size[1], top + self.size[0]))
        return to_levels(picture)

    @property
    def resampling(self) -> Image.Resampling:
        return Image.Resampling[self.interpolation.upper()]


def to_levels(picture: Image.Image) -> Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(picture))).permute(2, 0, 1)


def parse_size(size: int | str | tuple[int, ...]) -> Size:
    """From 224, "224", "120x160" or (120, 160)."""
    parts = size if isinstance(size, tuple | list) else str(size).lower().split("x")
    if len(parts) > 2 or not all(str(p).strip().isdecimal() and 0 < int(p) <= 8192 for p in parts):
        raise BrittleError(f"Cannot use the size {size!r}. Write 224, or HEIGHTxWIDTH, up to 8192.")
    return int(parts[0]), int(parts[-1])


def shape_of(picture: Picture) -> tuple[int, ...]:
    if isinstance(picture, Tensor):
        return tuple(picture.shape)
    return len(picture.mode), picture.height, picture.width


def preprocessed(picture: Picture, preprocessing: Preprocessing) -> Tensor:
    """uint8 levels from an 8-bit picture, and floats from 0 to 1 from a deeper one."""
    return reshaped(picture, preprocessing, preprocessing.model_copy(update={"channels": None}))


def reshaped(
    picture: Picture, preprocessing: Preprocessing, geometry: Callable[[Image.Image], Tensor]
) -> Tensor:
    """[..., channels, height, width]: `geometry` of the picture, in the model's colours.

    Pillow resizes floats one band at a time.
    """
    if not isinstance(picture, Tensor):
        return geometry(preprocessing.coloured(picture))
    if preprocessing.channels == 1 and len(picture) == 3:
        picture = (picture * _LUMA.to(picture)).sum(0, keepdim=True)
    bands = [geometry(Image.fromarray(band.numpy())) for band in picture]
    if preprocessing.channels == 3 and len(bands) == 1:
        bands *= 3
    return torch.cat(bands, -3).clamp(0, 1)  # bicubic resizing overshoots


def at_one_depth(images: Sequence[Tensor]) -> list[Tensor]:
    """If any are floats, then all are: joining them as they are would mix up their scales."""
    if len({image.dtype for image in images}) == 1:
        return list(images)
    return [image / 255 if image.dtype == torch.uint8 else image for image in images]
