"""What real software does to a batch of pictures, [rows, channels, height, width] from 0 to 1."""

import io
from collections.abc import Callable

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from brittle.data.decode import to_picture
from brittle.data.preprocessing import Size, to_levels


def by_pillow(images: Tensor, step: Callable[[Image.Image], Image.Image]) -> Tensor:
    levels = (255 * images.detach()).cpu()
    return torch.stack([to_levels(step(to_picture(image))) for image in levels]).to(images) / 255


def recoded(images: Tensor, quality: int) -> Tensor:
    """Saved as JPEG at Pillow's defaults, and read again."""

    def again(picture: Image.Image) -> Image.Image:
        picture.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file)

    return by_pillow(images, again)


def resized(images: Tensor, size: Size) -> Tensor:
    return F.interpolate(images, size, mode="bilinear", antialias=True)
