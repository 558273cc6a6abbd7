"""What real software does to a batch of pictures, [rows, channels, height, width] from 0 to 1."""

import io

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from brittle.data.decode import to_picture
from brittle.data.preprocessing import Size, to_levels


def recoded(images: Tensor, codec: str, quality: int) -> Tensor:
    """Saved by Pillow at its defaults, and read again."""

    def again(picture: Image.Image) -> Tensor:
        picture.save(file := io.BytesIO(), codec, quality=quality)
        return to_levels(Image.open(file).convert(picture.mode))

    levels = (255 * images.detach()).cpu()
    return torch.stack([again(to_picture(image)) for image in levels]).to(images) / 255


def resized(images: Tensor, size: Size) -> Tensor:
    return F.interpolate(images, size, mode="bilinear", antialias=True)
