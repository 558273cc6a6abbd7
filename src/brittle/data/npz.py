"""NumPy archives: which arrays are the images and labels, and how their pixels are stored."""

import re
import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from brittle.data.depth import SIXTEEN_BITS
from brittle.data.in_memory import numbered
from brittle.data.parts import ROLE_WORDS, Part, Parts, Role, role_of
from brittle.data.readers import VALUES_PER_BLOCK, ArrayFileReader
from brittle.data.samples import Samples
from brittle.errors import BrittleError, listing, refusing
from brittle.names import printable
from brittle.paths import shareable

Array = NDArray[Any]
_REMEDY = "Save uint8 `images` as N × H × W × C, and `labels`, with numpy.savez."
_IMAGE_NAMES = ("images", "image", "imgs", "img", "x", "data", "inputs", "arr_0")
_LABEL_NAMES = ("labels", "label", "y", "targets", "target", "arr_1")
_ROLE_WORD = re.compile("|".join(sorted(ROLE_WORDS, key=len, reverse=True)))
# Fractions that stay below this may be on any scale, so 0 to 255 is not assumed.
_LEAST_BRIGHTEST_LEVEL = 64


def npz_parts(path: Path) -> Parts:
    with _reading(path), zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
    images, labels = _by_role(path, names, _IMAGE_NAMES), _by_role(path, names, _LABEL_NAMES)
    if not images:
        raise BrittleError(f"None of the arrays in {path} ({listing(names)}) is images. {_REMEDY}")
    if images.get("all") == "images":
        images = {"all": "images"}
    labels = {role: name for role, name in labels.items() if role in images}
    unread = [printable(name) for name in names if name not in [*images.values(), *labels.values()]]
    notes = [f"Arrays left unread: {listing(unread)}."] if unread else []
    parts: Parts = {}
    for role, name in images.items():
        if role not in labels and any(not labels or role_of(other) == role for other in unread):
            raise BrittleError(f"{path} has {listing(unread)} but no `labels`. {_REMEDY}")
        title = f"{printable(name)} of {shareable(path)}"
        part = Part(title, role in labels, partial(_open, path, name, labels.get(role)))
        parts[role] = part.noting(*notes)
    return parts


def _by_role(path: Path, names: list[str], kinds: tuple[str, ...]) -> dict[Role, str]:
    """`x_test`, `Xtest` and `test_x` are all the test part's x."""
    found: dict[Role, list[str]] = defaultdict(list)
    for name in names:
        word = _ROLE_WORD.search(name.lower())
        if _ROLE_WORD.sub("", name.lower()).strip("_- ") in kinds:
            found[ROLE_WORDS[word[0]] if word else "all"].append(name)
    if kinds[0] in names:
        found["all"] = [kinds[0]]
    for alike in found.values():
        if len(alike) > 1:
            raise BrittleError(f"{path} has both {' and '.join(alike)}. Keep one of them.")
    return {role: alike[0] for role, alike in found.items()}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    damage = zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError
    with refusing(f"Cannot read {path}", _REMEDY, *damage):
        yield


def _open(path: Path, images: str, labels: str | None) -> Samples:
    with _reading(path), np.load(path) as arrays:
        given = None if labels is None else _plain_labels(arrays[labels])
        open_stored = _unpack(path, images)
        shape, dtype = open_stored().shape, open_stored().dtype
    axes = _channels_first_axes(shape)
    if axes is None or dtype.kind not in "buif" or 0 in shape:
        raise BrittleError(f"The images in {path} are {dtype} {shape}. {_REMEDY}")

    def open_images() -> Array:
        return open_stored().reshape((*shape, 1)[:4]).transpose(axes)

    convert = _to_pictures(path, open_images)
    reader = ArrayFileReader(open_images, convert is not None, convert or _native)
    samples = numbered(shareable(path), reader, given)
    is_training_part = role_of(images) == "all" and role_of(path.stem) == "train"
    return replace(samples, path=str(path.resolve()), is_training_part=is_training_part)


def _plain_labels(labels: Array) -> Array:
    labels = np.atleast_1d(labels)
    return labels.astype(str).ravel() if labels.dtype.kind in "SU" else _native(labels)


def _native(values: Array) -> Array:
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _unpack(path: Path, name: str) -> Callable[[], Array]:
    """Into a file with no name, which the system removes however the process ends."""
    file = tempfile.TemporaryFile()  # noqa: SIM115  (the reader keeps it open)
    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as packed:
        is_first_version = npy.read_magic(packed) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(packed)
        if dtype.hasobject:
            raise ValueError(f"{name} holds Python objects")
        shutil.copyfileobj(packed, file)
    file.flush()
    return lambda: np.memmap(file, dtype, "r", shape=shape, order="F" if is_fortran else "C")


def _channels_first_axes(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    if len(shape) == 3 or shape[3:] in ((1,), (3,)):
        return 0, 3, 1, 2
    return (0, 1, 2, 3) if len(shape) == 4 and shape[1] in (1, 3) else None


def _to_pictures(path: Path, open_images: Callable[[], Array]) -> Callable[[Array], Array] | None:
    """From stored values to 8-bit levels if that is what they are, or else to 0 to 1.

    None is for floats in some other range, which have to fit the model's as they are.
    """
    dtype = open_images().dtype
    if dtype == np.uint8:
        return np.asarray
    if dtype.kind == "u" and dtype.itemsize == 2:
        return partial(_as_fractions, full=SIXTEEN_BITS)
    ends = np.array([(block.min(), block.max()) for block in _blocks(open_images)], float)
    lowest, highest = ends.min(), ends.max()
    if not np.isfinite(ends).all():
        raise BrittleError(f"The images in {path} hold NaN or infinity. Remove those images.")
    is_in_levels = lowest > -1e-6 and highest < 255 + 1e-4
    if dtype.kind in "ui" and not is_in_levels:
        raise BrittleError(f"The images in {path} run from {lowest:g} to {highest:g}. {_REMEDY}")
    if not is_in_levels:
        return None
    full = 1 if dtype.kind in "bf" and highest < 1 + 1e-6 else 255
    if all(_are_levels(block, full) for block in _blocks(open_images)):
        return partial(_as_levels, full=full)
    if full == 1 or highest >= _LEAST_BRIGHTEST_LEVEL:
        return partial(_as_fractions, full=full)
    return None


def _blocks(open_images: Callable[[], Array]) -> Iterator[Array]:
    step = max(1, VALUES_PER_BLOCK // open_images()[0].size)
    for start in range(0, len(open_images()), step):
        yield open_images()[start : start + step]


def _are_levels(values: Array, full: int) -> bool:
    rounding = 0.07 if values.dtype == np.float16 else 1e-3  # of a level, by the stored type
    levels = values.astype(np.float32) * (255 / full)
    return bool(np.abs(levels - levels.round()).max() <= rounding)


def _as_levels(values: Array, full: int) -> Array:
    return (values.astype(np.float32) * (255 / full)).round().astype(np.uint8)


def _as_fractions(values: Array, full: int) -> Array:
    return (values.astype(np.float32) / full).clip(0, 1)
