"""What real software does to a batch of pictures, [rows, channels, height, width] from 0 to 1."""

import io
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from brittle.data.preprocessing import Size


def by_pillow(images: Tensor, step: Callable[[Image.Image], Image.Image]) -> Tensor:
    levels = (255 * images.detach()).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
    pictures = map(Image.fromarray, levels[..., 0] if images.shape[1] == 1 else levels)
    done = np.stack([np.atleast_3d(step(picture)) for picture in pictures])
    return torch.from_numpy(done).to(images).permute(0, 3, 1, 2).contiguous() / 255


def recoded(images: Tensor, quality: int) -> Tensor:
    """Saved as JPEG at Pillow's defaults, and read again."""

    def again(picture: Image.Image) -> Image.Image:
        picture.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file)

    return by_pillow(images, again)


def resized(images: Tensor, size: Size) -> Tensor:
    return F.interpolate(images, size, mode="bilinear", antialias=True)
