"""DATA that is given in Python: tensors, a Dataset or a DataLoader."""

import tempfile
from collections.abc import Iterable, Sequence, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from brittle.data.items import split_item
from brittle.data.readers import ArrayFileReader, DatasetReader, Reader, TensorReader, stack_alike
from brittle.data.samples import Label, Samples, listed
from brittle.errors import BrittleError
from brittle.randomness import private_state


def open_object(data: Any) -> Samples:
    if isinstance(data, Tensor | np.ndarray):
        return _open_tensors(data, None)
    is_pair = isinstance(data, tuple | list) and len(data) == 2
    if is_pair and isinstance(data[0], Tensor | np.ndarray):
        return _open_tensors(*data)
    if isinstance(data, IterableDataset):
        return _open_stream(DataLoader(data, batch_size=32))
    if hasattr(data, "__getitem__") and hasattr(data, "__len__") and not isinstance(data, dict):
        return _open_dataset(data)
    if isinstance(data, Iterable):
        return _open_stream(data)
    raise BrittleError(
        f"Cannot use a {type(data).__name__} as data. Give a path, (images, labels), "
        "a Dataset or a DataLoader."
    )


def _open_tensors(images: Any, labels: Any) -> Samples:
    images = torch.as_tensor(images)
    check_images(images)
    is_last = images.dim() == 4 and images.shape[3] in (1, 3) and images.shape[1] not in (1, 3)
    if is_last and images.dtype == torch.uint8:
        images = images.permute(0, 3, 1, 2)
    return numbered("tensors", TensorReader(images), labels)


def _open_dataset(dataset: Any) -> Samples:
    reader = DatasetReader(dataset)
    labels = [reader.item(key)[1] for key in range(len(dataset))]
    plain = [label.tolist() if hasattr(label, "tolist") else label for label in labels]
    return numbered(type(dataset).__name__, reader, plain)


def _open_stream(batches: Iterable[Any]) -> Samples:
    """Write a one-way stream to a temporary file, so that any image can be read again."""
    file, first = tempfile.TemporaryFile(), None  # noqa: SIM115  (the reader keeps it open)
    labels: list[Label | None] = []
    with private_state(0):  # a shuffling loader then gives the same order when a run resumes
        for batch in batches:
            images, batch_labels = split_item(batch)
            if not len(images):
                continue
            images = images.cpu() if images.dtype != torch.bfloat16 else images.float().cpu()
            first = images[0] if first is None else first
            stack_alike([first, images[0]], ["item 0", f"item {len(labels)}"])
            file.write(images.to(first.dtype).contiguous().numpy().data)
            labels += _labels(batch_labels, len(images))
    file.flush()
    if first is None:
        raise BrittleError("The DataLoader yields no images. Give it at least one.")
    dtype, shape = first.numpy().dtype, (len(labels), *first.shape)
    reader = ArrayFileReader(lambda: np.memmap(file, dtype, "r", shape=shape), False)
    return numbered("DataLoader", reader, labels)


def numbered(name: str, reader: Reader, labels: Any) -> Samples:
    """Images that have no names of their own."""
    if not reader.count:
        raise BrittleError(f"The {name} holds no images. Give it at least one.")
    check_images(reader.raw([0]))
    return Samples(name, reader, listed(range(reader.count), _labels(labels, reader.count)))


def _labels(labels: Any, count: int) -> Sequence[Label | None]:
    """From nothing, names, class indices or one-hot rows."""
    if labels is None:
        return [None] * count
    if isinstance(labels, Sequence) and any(label is None for label in labels):
        if any(label is not None for label in labels):
            raise BrittleError("Only some of the images have labels. Label all of them, or none.")
        return [None] * count
    is_one_each = isinstance(labels, Sized) and len(labels) == count
    if is_one_each and all(isinstance(label, str) for label in labels):
        return [str(label) for label in labels]
    values = _numbers(labels, "labels")
    if values.dim() == 2 and len(values) == count and values.shape[1] > 1:
        return _from_one_hot(values)
    return class_indices(values, count)


def _from_one_hot(rows: Tensor) -> list[int]:
    if not ((rows == 0) | (rows == 1)).all():
        raise BrittleError(
            f"The labels have shape {list(rows.shape)}, but are not one-hot. "
            "Give one class index per image."
        )
    ones = (rows == 1).sum(1)
    if (ones > 1).any():
        raise BrittleError(
            f"The labels are multi-label: {int((ones > 1).sum()):,} images have several classes. "
            "Give one class per image."
        )
    if (ones == 0).any():
        raise BrittleError(
            f"{int((ones == 0).sum()):,} rows of the one-hot labels mark no class, as in "
            "multi-label data. Give one class per image."
        )
    return (rows == 1).nonzero()[:, 1].tolist()


def class_indices(labels: Any, count: int, what: str = "labels") -> list[int]:
    values = _numbers(labels, what)
    if values.numel() != count or (values.is_floating_point() and values.frac().any()):
        raise BrittleError(
            f"There are {count} images, but the {what} have shape {list(values.shape)} or are not "
            "whole numbers. Give one class index per image."
        )
    return values.flatten().long().tolist()


def _numbers(labels: Any, what: str) -> Tensor:
    try:
        return torch.as_tensor(labels).detach().cpu()
    except TypeError, ValueError, RuntimeError:
        raise BrittleError(f"The {what} are not numbers. Give one class index per image.") from None


def check_images(images: Tensor) -> None:
    if not (images.is_floating_point() or images.dtype == torch.uint8):
        raise BrittleError(f"The images are {images.dtype}. Give floats, or uint8 from 0 to 255.")
    if not 2 <= images.dim() <= 4 or not images.numel():
        raise BrittleError(f"The images have shape {list(images.shape)}. Give [N, C, H, W].")
