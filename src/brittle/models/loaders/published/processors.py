"""An image processor of transformers as a resize, a normalisation and the network's own input."""

import math
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from brittle.data.preprocessing import Preprocessing, Size
from brittle.errors import BrittleError
from brittle.models.torch.adapter import Adapter
from brittle.models.torch.model import Model

_TOLERANCE = 0.012  # three levels in 255: Pillow and torchvision resize a little differently


class BlueFirst(Adapter):
    """A network that was trained on BGR pictures, such as MobileViT."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def arranged(self, x: Tensor) -> Tensor:
        return x.flip(1)

    def forward(self, x: Tensor) -> Any:
        return self.net(self.arranged(x))


class InPatches(Adapter):
    """A network that takes a picture as a row of patches, such as SigLIP2."""

    def __init__(self, net: nn.Module, side: int) -> None:
        super().__init__()
        self.net, self.side = net, side

    def arranged(self, x: Tensor) -> Tensor:
        if x.shape[2] % self.side or x.shape[3] % self.side:
            raise BrittleError(f"The sides have to be multiples of {self.side}")
        patches = x.unfold(2, self.side, self.side).unfold(3, self.side, self.side)
        return patches.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)

    def forward(self, x: Tensor) -> Any:
        patches = self.arranged(x)
        grid = torch.tensor([x.shape[2] // self.side, x.shape[3] // self.side], device=x.device)
        mask = torch.ones(patches.shape[:2], dtype=torch.int32, device=x.device)
        return self.net(patches, pixel_attention_mask=mask, spatial_shapes=grid.expand(len(x), 2))


def describe(
    net: Any, processor: Any, name: str, classes: list[str] | None, size: Size | None
) -> Model:
    """`size` is what the user gives in place of the processor's."""
    channels = getattr(getattr(net.config, "vision_config", net.config), "num_channels", 3)
    try:
        crop, resize = _geometry(processor)
        resample = getattr(processor.resample, "value", processor.resample)
        method: Any = Image.Resampling(resample).name.lower()
        preprocessing = Preprocessing(
            size=crop, resize=resize, interpolation=method, crop_rounding="down", channels=channels
        )
        mean, std = _normalisation(processor)
    except AttributeError, TypeError, ValueError:  # it has none of the usual settings
        raise _cannot_follow(name) from None
    if hasattr(processor, "max_num_patches"):
        net = InPatches(net, processor.patch_size)
    elif getattr(processor, "do_flip_channel_order", False):
        net = BlueFirst(net)
    model = Model(net, name, preprocessing=preprocessing, classes=classes, mean=mean, std=std)
    if isinstance(net, InPatches) and size is None:
        model.notes = [
            f"The publisher gives each picture a size of its own, but here all are squashed to "
            f"{crop[0]} × {crop[1]}. For oblong pictures, give --size and --resize as HxW."
        ]
    _require_same_pixels(model, processor)
    return model


def _geometry(processor: Any) -> tuple[Size, int | Size]:
    """The crop, and the resize before it."""
    if hasattr(processor, "max_num_patches"):  # what it makes of a square picture
        side = math.isqrt(processor.max_num_patches) * processor.patch_size
        return (side, side), (side, side)
    size = {key: value for key, value in dict(processor.size).items() if value}
    resize: Any = size.get("shortest_edge") or (size.get("height"), size.get("width"))
    crop = resize if isinstance(resize, tuple) else (resize, resize)
    if getattr(processor, "do_center_crop", False) and getattr(processor, "crop_size", None):
        crop = processor.crop_size["height"], processor.crop_size["width"]
    if isinstance(resize, int):
        if _is(processor, "Levit"):
            resize = int(256 / 224 * resize)
        elif _is(processor, "ConvNext"):
            crop = resize, resize
            resize = int(resize / processor.crop_pct) if resize < 384 else crop
        elif getattr(processor, "crop_pct", None):
            resize = int(resize / processor.crop_pct)
    return crop, resize


def _normalisation(processor: Any) -> tuple[list[float], list[float]]:
    """For pixels in [0, 1]."""
    unit = 255 * processor.rescale_factor if processor.do_rescale else 255
    # MobileViT's processor never normalises, whatever its settings say.
    normalises = getattr(processor, "do_normalize", False) and not _is(processor, "MobileViT")
    mean = _column(processor.image_mean if normalises else 0)
    std = _column(processor.image_std if normalises else 1)
    # EfficientNet's may subtract 1 before normalising, and divide by the std again afterwards.
    if processor.do_rescale and getattr(processor, "rescale_offset", False):
        mean = mean + 1
    if getattr(processor, "include_top", False):
        std = std * _column(processor.image_std)
    mean, std = torch.broadcast_tensors(mean / unit, std / unit)
    return mean.tolist(), std.tolist()


def _column(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.float64).flatten()


def _is(processor: Any, family: str) -> bool:
    return type(processor).__name__.startswith(family)


def _require_same_pixels(model: Model, processor: Any) -> None:
    """Processors have rules of their own, so check on a picture that ours does what theirs does."""
    assert model.mean is not None and model.std is not None
    ramp = Image.linear_gradient("L")
    bands = [ramp, ramp.rotate(90), Image.radial_gradient("L")]
    shape = (500, 500) if isinstance(model.net, InPatches) else (500, 375)
    picture = model.preprocessing.coloured(Image.merge("RGB", bands).resize(shape))
    theirs = processor(picture, return_tensors="pt")["pixel_values"].cpu()
    ours = (model.preprocessing(picture)[None] / 255 - model.mean) / model.std
    allowed = (_TOLERANCE / model.std).expand_as(ours)
    if isinstance(model.net, BlueFirst | InPatches):
        ours, allowed = model.net.arranged(ours), model.net.arranged(allowed)
    if isinstance(model.net, InPatches):
        theirs = theirs[:, : ours.shape[1]]  # the rest is padding
    if ours.shape != theirs.shape or ((ours - theirs).abs() > allowed).any():
        raise _cannot_follow(model.name)


def _cannot_follow(name: str) -> BrittleError:
    return BrittleError(
        f"{name} preprocesses images in a way that brittle cannot follow. Wrap it in a "
        "factory (FILE.py:FACTORY) that takes pixels, and give --size."
    )
