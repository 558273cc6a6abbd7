"""Opening DATA, in any of its forms."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from brittle.data.finder import Finder
from brittle.data.folders import open_files
from brittle.data.image_lists import LIST_ENDINGS, read_image_list
from brittle.data.in_memory import numbered, open_object
from brittle.data.layouts import folder_parts
from brittle.data.listed_parts import table_parts
from brittle.data.npz import npz_parts
from brittle.data.parts import Part, Parts, held_out_role, open_part, training_role
from brittle.data.readers import TensorReader
from brittle.data.samples import Samples
from brittle.errors import BrittleError, refusing
from brittle.progress import Reporter

Data = Any  # a path, paths, (images, labels), images, a Dataset or a DataLoader
_DOWNLOADS = {"mnist": "MNIST", "cifar10": "CIFAR10"}


def open_data(data: Data) -> Samples:
    """The images; where DATA has a split of its own, the held-out ones."""
    return open_part(parts_of(data), "held-out")


def has_own_split(parts: Parts) -> bool:
    return bool(training_role(parts) and held_out_role(parts))


def open_parts(parts: Parts, reporter: Reporter, skip_unreadable: bool) -> tuple[Samples, Samples]:
    """A training and a held-out part, both checked: the data's own, or else a stratified split."""
    train = open_part(parts, "train").checked(reporter, skip_unreadable)
    if not has_own_split(parts):
        return train.split()
    held_out = open_part(parts, "held-out").checked(reporter, skip_unreadable)
    seen = {item.digest for item in train.items}
    if copies := sum(item.digest in seen for item in held_out.items):
        train = train.noting(
            f"{copies:,} of the {len(held_out):,} held-out images are copies of training images, "
            "so the held-out accuracy is too high."
        )
    return train, held_out


def parts_of(data: Data) -> Parts:
    paths = data if isinstance(data, tuple | list) else [data]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        return _undivided(open_object(data))
    if len(paths) > 1:
        return _undivided(open_files([Path(path) for path in paths]))
    return _parts_at(paths[0])


def _undivided(samples: Samples) -> Parts:
    return {"all": Part(samples.name, samples.labelled, lambda: samples)}


def _parts_at(data: str | os.PathLike[str]) -> Parts:
    path = Path(data).expanduser()
    if path.is_dir():
        return folder_parts(path)
    if path.is_file():
        return _parts_of_file(path)
    if isinstance(data, str) and data in _DOWNLOADS:
        return {
            "train": Part(f"{data}'s training set", True, partial(_download, data, True)),
            "test": Part(f"{data}'s test set", True, partial(_download, data, False)),
        }
    raise BrittleError(
        f"There is no folder or file {path}. DATA is a folder of images, a CSV, an .npz, "
        "mnist or cifar10."
    )


def _parts_of_file(path: Path) -> Parts:
    ending = path.suffix.lower()
    if ending in (".xlsx", ".xls", ".ods"):
        raise BrittleError(f"{path} is a spreadsheet. Save it as 'CSV UTF-8' and give that.")
    if ending == ".npz":
        return npz_parts(path)
    if ending not in LIST_ENDINGS:
        return _undivided(replace(open_files([path]), path=str(path.resolve())))
    finder = Finder(path.parent)
    if table := read_image_list(path, finder):
        return table_parts(table, finder)
    raise BrittleError(
        f"{path} lists no image files, nor ids of images in or below its folder. "
        "Give it the columns path and label, or give the folder that holds it and the images."
    )


def _download(name: str, is_training: bool) -> Samples:
    import torchvision

    root = Path(torch.hub.get_dir()).parent / "datasets"
    remedy = "Check the connection, or give a copy as an .npz or a folder."
    with refusing(f"Cannot download {name} into {root}", remedy, OSError, RuntimeError):
        dataset = getattr(torchvision.datasets, _DOWNLOADS[name])(root, is_training, download=True)
    images = torch.as_tensor(dataset.data)
    channels_last = images.reshape(*images.shape[:3], -1)
    reader = TensorReader(channels_last.permute(0, 3, 1, 2))
    reader.holds_pictures = True
    samples = numbered(name, reader, dataset.targets)
    names = dataset.classes if name == "cifar10" else []
    return replace(samples, path=name, classes=names)
