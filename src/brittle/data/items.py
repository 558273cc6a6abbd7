"""What a Dataset or a DataLoader yields, as pixels and labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brittle.errors import BrittleError, listing
from brittle.names import match_key

_IMAGE_KEYS = ("pixel values", "image", "images", "img", "imgs", "x", "input", "inputs", "data")
_LABEL_KEYS = ("label", "labels")
_OTHER_LABEL_KEYS = (
    "target", "targets", "y", "class", "cls", "class id", "class idx", "class index", "label id",
)  # fmt: skip
# Any other key may hold labels.
_HARMLESS_KEYS = frozenset({
    "id", "idx", "index", "key", "image id", "path", "paths", "image path", "img path", "file",
    "filename", "file name", "filepath", "file path", "url", "width", "height", "pixel mask",
})  # fmt: skip


def split_item(item: Any) -> tuple[Tensor, Any]:
    """The pixels and labels of a Dataset's item or a DataLoader's batch."""
    label = None
    if isinstance(item, Mapping):
        item, label = _from_mapping(item)
    elif isinstance(item, tuple | list):
        item, label = item[0], item[1] if len(item) > 1 else None
    if not isinstance(item, Tensor | np.ndarray):
        raise BrittleError(
            f"The data yields {type(item).__name__}, not tensors. Make it yield (image, label), "
            "for example with transform=ToTensor() and no Normalize."
        )
    return torch.as_tensor(item).detach(), label


def _from_mapping(item: Mapping[Any, Any]) -> tuple[Any, Any]:
    keys = {match_key(key): key for key, value in item.items() if value is not None}
    image = next((key for key in _IMAGE_KEYS if key in keys), None)
    if image is None:
        raise BrittleError(
            f"The data yields the keys {listing(map(repr, item))}, and none names the image. "
            "Use the keys 'image' and 'label'."
        )
    labels = [key for key in _LABEL_KEYS if key in keys][:1]
    labels = labels or [key for key in _OTHER_LABEL_KEYS if key in keys]
    if "y" in labels and "x" in keys and image != "x":
        labels.remove("y")  # a coordinate
    if len(labels) == 1:
        return item[keys[image]], item[keys[labels[0]]]
    others = [key for key in keys if key != image and key not in _HARMLESS_KEYS]
    if unclear := labels or [key for key in others if key not in _IMAGE_KEYS]:
        raise BrittleError(
            f"The data yields keys that may hold labels: {listing(repr(keys[k]) for k in unclear)}."
            " Name the right key 'label', or yield only the image if there are no labels."
        )
    return item[keys[image]], None
