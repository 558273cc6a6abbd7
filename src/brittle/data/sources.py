"""Opening DATA, in any of its forms."""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from brittle.data.folders import listed, open_files, open_folder, split_folders
from brittle.data.readers import (
    ArrayFileReader,
    DatasetReader,
    Reader,
    TensorReader,
    split_item,
    stack_alike,
)
from brittle.data.samples import Samples
from brittle.data.tables import open_table
from brittle.errors import BrittleError, gist
from brittle.progress import Reporter
from brittle.randomness import private_state

Data = Any  # a path, paths, (images, labels), images, a Dataset or a DataLoader
Part = Literal["train", "held-out"]
_DOWNLOADS = {"mnist": "MNIST", "cifar10": "CIFAR10"}


def open_data(data: Data, part: Part = "held-out") -> Samples:
    """The images; where DATA has a split of its own, those of `part`."""
    if isinstance(data, str | os.PathLike):
        return _open_path(data, part)
    if isinstance(data, Tensor | np.ndarray):
        return _open_tensors(data, None)
    if isinstance(data, tuple | list) and data:
        if all(isinstance(item, str | os.PathLike) for item in data):
            return _open_path(data[0], part) if len(data) == 1 else open_files([*map(Path, data)])
        if len(data) == 2 and isinstance(data[0], Tensor | np.ndarray):
            return _open_tensors(*data)
    if isinstance(data, IterableDataset):
        data = DataLoader(data, batch_size=32)
    if hasattr(data, "__getitem__") and hasattr(data, "__len__") and not isinstance(data, dict):
        reader = DatasetReader(data)
        labels = [split_item(reader.item(key))[1] for key in range(len(data))]
        return _in_memory(type(data).__name__, reader, labels)
    if isinstance(data, Iterable):
        return _spool(data)
    raise BrittleError(
        f"Cannot use a {type(data).__name__} as data. Give a path, (images, labels), "
        "a Dataset or a DataLoader."
    )


def open_parts(data: Data, reporter: Reporter, skip_unreadable: bool) -> tuple[Samples, Samples]:
    """A training and a held-out part, both checked: the data's own, or else a stratified split."""
    train = open_data(data, "train").checked(reporter, skip_unreadable)
    if _has_own_split(data):
        return train, open_data(data).checked(reporter, skip_unreadable)
    return train.split()


def _has_own_split(data: Data) -> bool:
    if not isinstance(data, str | os.PathLike):
        return False
    return all(split_folders(Path(data))) if Path(data).is_dir() else data in _DOWNLOADS


def class_indices(labels: Any, count: int, what: str = "labels") -> list[int]:
    try:
        values = torch.as_tensor(labels).detach().cpu()
    except (TypeError, ValueError, RuntimeError):
        raise BrittleError(f"The {what} are not numbers. Give one class index per image.") from None
    if values.numel() != count or (values.is_floating_point() and values.frac().any()):
        raise BrittleError(
            f"There are {count} images, but the {what} have shape {list(values.shape)} or are not "
            "whole numbers. Give one class index per image."
        )
    return values.flatten().long().tolist()


def check_images(images: Tensor) -> None:
    if not (images.is_floating_point() or images.dtype == torch.uint8):
        raise BrittleError(f"The images are {images.dtype}. Give floats, or uint8 from 0 to 255.")
    if not 2 <= images.dim() <= 4 or not images.numel():
        raise BrittleError(f"The images have shape {list(images.shape)}. Give [N, C, H, W].")


def _open_path(data: str | os.PathLike[str], part: Part) -> Samples:
    path = Path(data).expanduser()
    if path.is_dir():
        train, held_out = split_folders(path)
        chosen = (train if part == "train" else held_out) or train or held_out
        samples = open_folder(chosen or path)
        note = (
            [f"The held-out images in {chosen} were used."] if train and chosen == held_out else []
        )
        return replace(samples, notes=note + samples.notes)
    if path.is_file():
        ending = path.suffix.lower()
        if ending in (".xlsx", ".xls", ".ods"):
            raise BrittleError(f"{path} is a spreadsheet. Save it as 'CSV UTF-8' and give that.")
        if ending in (".csv", ".tsv", ".txt"):
            return open_table(path)
        if ending == ".npz":
            return _open_npz(path)
        return replace(open_files([path]), path=str(path.resolve()))
    if data in _DOWNLOADS:
        return _download(str(data), part)
    raise BrittleError(
        f"There is no folder or file {path}. DATA is a folder of images, a CSV, an .npz, "
        "mnist or cifar10."
    )


def _in_memory(name: str, reader: Reader, labels: Any) -> Samples:
    if not (count := reader.count):
        raise BrittleError(f"The {name} holds no images. Give it at least one.")
    check_images(reader.raw([0]))
    if labels is None or (isinstance(labels, Sequence) and labels and labels[0] is None):
        labels = [None] * count
    elif not (len(labels) == count and all(isinstance(label, str) for label in labels)):
        labels = class_indices(labels, count)
    labels = [str(label) if isinstance(label, str) else label for label in labels]
    return Samples(name, reader, listed(range(count), labels))


def _open_tensors(images: Any, labels: Any) -> Samples:
    images = torch.as_tensor(images)
    check_images(images)
    return _in_memory("tensors", TensorReader(_channels_first(images)), labels)


def _channels_first(images: Tensor) -> Tensor:
    is_last = images.dim() == 4 and images.shape[3] in (1, 3) and images.shape[1] not in (1, 3)
    return images.permute(0, 3, 1, 2) if is_last and images.dtype == torch.uint8 else images


def _spool(batches: Iterable[Any]) -> Samples:
    """Write a one-way stream to a temporary file, so that any image can be read again."""
    file, first = tempfile.TemporaryFile(), None  # noqa: SIM115  (the reader keeps it open)
    labels: list[Any] = []
    with private_state(0):  # a shuffling loader then gives the same order when a run resumes
        for batch in batches:
            images, batch_labels = split_item(batch)
            images = images.cpu() if images.dtype != torch.bfloat16 else images.float().cpu()
            first = images[0] if first is None else first
            stack_alike([first, images[0]], ["item 0", f"item {len(labels)}"])
            file.write(images.to(first.dtype).contiguous().numpy().data)
            count = len(images)
            labels += [None] * count if batch_labels is None else class_indices(batch_labels, count)
    file.flush()
    if first is None:
        raise BrittleError("The DataLoader yields no images. Give it at least one.")
    dtype, shape = first.numpy().dtype, (len(labels), *first.shape)
    reader = ArrayFileReader(lambda: np.memmap(file, dtype, "r", shape=shape), False)
    return _in_memory("DataLoader", reader, labels)


def _open_npz(path: Path) -> Samples:
    remedy = "Save uint8 `images` as N × H × W × C, and `labels`, with numpy.savez."
    folder = tempfile.TemporaryDirectory(prefix="brittle-")

    def open_images() -> Any:
        return np.load(Path(folder.name, "images.npy"), mmap_mode="r")

    try:
        with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
            labels = arrays.get("labels")
            others = set(arrays) - {"images"}
            with (
                archive.open("images.npy") as packed,
                Path(folder.name, "images.npy").open("wb") as f,
            ):
                shutil.copyfileobj(packed, f)
        images = open_images()
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise BrittleError(f"Cannot read {path} ({gist(error)}). {remedy}") from None
    if labels is None and others:
        raise BrittleError(f"{path} has {', '.join(others)} but no `labels`. {remedy}")
    if images.dtype != np.uint8 or images.ndim < 3 or images.shape[3:] not in ((), (1,), (3,)):
        raise BrittleError(f"The images in {path} are {images.dtype} {images.shape}. {remedy}")
    shape = (*images.shape, 1)[:4]
    reader = ArrayFileReader(lambda: open_images().reshape(shape).transpose(0, 3, 1, 2), True)
    return replace(_in_memory(str(path), reader, labels), path=str(path.resolve()))


def _download(name: str, part: Part) -> Samples:
    import torchvision

    root = Path(torch.hub.get_dir()).parent / "datasets"
    try:
        dataset = getattr(torchvision.datasets, _DOWNLOADS[name])(
            root, part == "train", download=True
        )
    except (OSError, RuntimeError) as error:
        raise BrittleError(
            f"Cannot download {name} into {root} ({gist(error)}). Check the connection, "
            "or give a copy as an .npz or a folder."
        ) from None
    images = torch.as_tensor(dataset.data)
    reader = TensorReader(_channels_first(images.reshape(*images.shape[:3], -1)))
    reader.holds_pictures = True
    samples = _in_memory(name, reader, dataset.targets)
    names = dataset.classes if name == "cifar10" else []
    return replace(samples, path=name, classes=names, notes=[f"{name}'s {part} set was used."])
