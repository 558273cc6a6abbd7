"""Working on pictures of either depth. Pillow resizes floats one band at a time."""

from collections.abc import Callable, Sequence

import torch
from PIL import Image
from torch import Tensor

from brittle.data.decode import Picture
from brittle.data.preprocessing import Preprocessing

_LUMA = torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)  # as Pillow makes grey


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
    """[..., channels, height, width]: `geometry` of the picture, in the model's colours."""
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
