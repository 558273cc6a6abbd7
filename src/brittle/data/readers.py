"""Random access to pixels, wherever they are kept."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brittle.data.decode import (
    Picture,
    UnreadableImage,
    digest,
    inspect,
    own_pixel_limit,
    read_picture,
    to_picture,
)
from brittle.data.items import split_item
from brittle.data.preprocessing import Preprocessing, at_one_depth, preprocessed, shape_of
from brittle.errors import BrittleError
from brittle.randomness import private_state

type Transform[T] = Callable[[int, Picture], T]  # of a key and its picture
# An image's digest and anything that the user should know about it, or why it cannot be read.
Inspection = tuple[str, str | None] | UnreadableImage
VALUES_PER_BLOCK = 2**22


class Reader(ABC):
    """Keys are positions in the source. Pixels are uint8 levels or floats.

    The floats of pictures run from 0 to 1, and those of tensors are as they were given.
    """

    count: int
    # The least and greatest floating-point pixel that `digests` has come across.
    seen_range: tuple[float, float] | None = None
    # Whether it holds pictures, to be preprocessed, and not tensors that are ready for the model.
    holds_pictures = False

    @abstractmethod
    def raw(self, keys: Sequence[int]) -> Tensor: ...

    def read(self, keys: Sequence[int], preprocessing: Preprocessing) -> Tensor:
        pixels = self.raw(keys)
        has_size = preprocessing.size in (None, pixels.shape[2:])
        has_channels = preprocessing.channels in (None, pixels.shape[1])
        if not self.holds_pictures or (has_size and has_channels):
            return pixels
        return torch.stack([preprocessed(self._picture(image), preprocessing) for image in pixels])

    def transformed[T](self, keys: Sequence[int], transform: Transform[T], detail: int) -> list[T]:
        """`transform` of each whole picture, which needs `detail` pixels a side at most."""
        pairs = zip(keys, self.raw(keys), strict=True)
        return [transform(key, self._picture(image)) for key, image in pairs]

    def _picture(self, pixels: Tensor) -> Picture:
        if not pixels.is_floating_point():
            return to_picture(pixels)
        return pixels if self.holds_pictures else to_picture(pixels * 255)

    def shapes(self, keys: Sequence[int]) -> list[tuple[int, ...]]:
        """The channels, height and width of each picture as it is."""
        return self.transformed(keys, lambda _, picture: shape_of(picture), 0)

    def digests(self, keys: Sequence[int], *, fully: bool) -> Iterator[Inspection]:
        block = max(1, VALUES_PER_BLOCK // self.raw(keys[:1]).numel())
        for start in range(0, len(keys), block):
            pixels = self.raw(keys[start : start + block]).cpu()
            if pixels.is_floating_point() and not self.holds_pictures:
                ends = torch.tensor([*map(float, pixels.aminmax()), *(self.seen_range or ())])
                self.seen_range = float(ends.min()), float(ends.max())
            for image in pixels.contiguous().flatten(1).view(torch.uint8).numpy():
                yield digest(image.data), None


class TensorReader(Reader):
    def __init__(self, images: Tensor) -> None:
        self.images, self.count = images.detach(), len(images)

    def raw(self, keys: Sequence[int]) -> Tensor:
        return self.images[list(keys)]


class ArrayFileReader(Reader):
    """An array on disk, mapped only while it is read so that it never stays in memory."""

    def __init__(
        self,
        open_array: Callable[[], Any],
        holds_pictures: bool,
        convert: Callable[[Any], Any] = np.asarray,
    ) -> None:
        self.open_array, self.holds_pictures, self.convert = open_array, holds_pictures, convert
        self.count = len(open_array())

    def raw(self, keys: Sequence[int]) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(self.convert(self.open_array()[list(keys)])))


class DatasetReader(Reader):
    def __init__(self, dataset: Any) -> None:
        self.dataset, self.count = dataset, len(dataset)

    def item(self, key: int) -> tuple[Tensor, Any]:
        with private_state(key):  # a random transform then gives the same image every time
            return split_item(self.dataset[key])

    def raw(self, keys: Sequence[int]) -> Tensor:
        images = [self.item(key)[0] for key in keys]
        return stack_alike(images, [f"item {key}" for key in keys])


class FileReader(Reader):
    holds_pictures = True

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths, self.count = paths, len(paths)

    def raw(self, keys: Sequence[int]) -> Tensor:
        return self.read(keys, Preprocessing())

    def read(self, keys: Sequence[int], preprocessing: Preprocessing) -> Tensor:
        images = self.transformed(keys, lambda _, picture: preprocessed(picture, preprocessing), 0)
        return stack_alike(at_one_depth(images), [str(self.paths[key]) for key in keys])

    def transformed[T](self, keys: Sequence[int], transform: Transform[T], detail: int) -> list[T]:
        return self._each(keys, lambda key: transform(key, read_picture(self.paths[key], detail)))

    def digests(self, keys: Sequence[int], *, fully: bool) -> Iterator[Inspection]:
        def attempt(key: int) -> Inspection:
            try:
                return inspect(self.paths[key], fully=fully)
            except UnreadableImage as error:
                return error

        for start in range(0, len(keys), 256):
            yield from self._each(keys[start : start + 256], attempt)

    def _each[T](self, keys: Sequence[int], work: Callable[[int], T]) -> list[T]:
        with own_pixel_limit(), ThreadPoolExecutor(_decoding_threads()) as pool:
            return list(pool.map(work, keys))


def _decoding_threads() -> int:
    """torchrun gives each worker one thread to compute on, whatever its share of the cores."""
    cores, workers = os.cpu_count() or 1, int(os.environ.get("LOCAL_WORLD_SIZE", "0"))
    return max(1, min(8, cores // workers if workers else min(torch.get_num_threads(), cores)))


def stack_alike(images: Sequence[Tensor], names: Sequence[str]) -> Tensor:
    for image, name in zip(images, names, strict=True):
        if image.shape != images[0].shape:
            raise BrittleError(
                f"The images differ in shape: {names[0]} is {list(images[0].shape)} and {name} is "
                f"{list(image.shape)}. Give the model's input with --size and --channels."
            )
    return torch.stack(list(images))
