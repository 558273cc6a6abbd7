"""The run folder's files."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ValidationError
from safetensors.numpy import load_file, save

from brittle.errors import BrittleError, refusing
from brittle.files import UNFINISHED, write_whole
from brittle.runs.schema import FORMAT, Picture, Run

RESULT = "result.json"
REPORT = "report.html"
GALLERY = "gallery.npz"
PATCH = "patch.png"
EXAMPLES = "examples"
PORTRAITS = "portraits.zip"
EXACT_UP_TO = 96  # pixels a side; larger pictures are stored with loss to keep the page small
_PORTRAIT_SIDE = 320

Pixels = NDArray[np.floating[Any]]  # height × width × channels, from 0 to 1


class Shown(NamedTuple):
    picture: Picture
    original: Pixels
    attacked: Pixels


def write_run(folder: Path, run: Run) -> None:
    write_whole(folder / RESULT, run.model_dump_json(indent=1))


def read_run(folder: Path) -> Run:
    path = folder / RESULT
    if not path.is_file():
        raise BrittleError(
            f"The run in {folder} is unfinished. Run the same command again to resume it."
            if (folder / UNFINISHED).is_dir()
            else f"{folder} is not a run folder: it has no {RESULT}. Give the --out of a run."
        )
    return read_stored(path, Run, FORMAT)


def read_stored[Stored: BaseModel](path: Path, kind: type[Stored], newest: int) -> Stored:
    damage = json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError
    with refusing(f"{path} is damaged or is not brittle's", "Use another folder.", *damage):
        stored = json.loads(path.read_bytes())
        if stored["format"] > newest:
            raise BrittleError(f"{path} is from a newer brittle. Upgrade to open it.")
        return kind.model_validate(stored)


def is_finished(folder: Path) -> bool:
    """Whether it holds a whole run. It is cheap to ask again."""
    try:
        status = (folder / RESULT).stat()
        return _is_whole(folder / RESULT, status.st_mtime_ns, status.st_size)
    except FileNotFoundError:
        return False


@lru_cache(1)
def _is_whole(path: Path, *_version: int) -> bool:
    try:
        return not json.loads(path.read_bytes()).get("stopped")
    except ValueError, AttributeError:
        return True  # so nothing is written over it, and `read_run` says what is wrong


def write_examples(folder: Path, start: int, examples: NDArray[Any]) -> None:
    write_whole(folder / EXAMPLES / f"{start:09d}.safetensors", save({"images": examples}))


def read_examples(folder: Path, count: int) -> NDArray[Any]:
    whole, filled = None, 0
    for path in sorted((folder / EXAMPLES).glob("*.safetensors")):
        batch = load_file(path)["images"]
        whole = np.empty((count, *batch.shape[1:]), batch.dtype) if whole is None else whole
        if filled + len(batch) > count:
            raise BrittleError(f"The run in {folder} has gone on since. Load it again.")
        whole[filled : filled + len(batch)] = batch
        filled += len(batch)
    if whole is None or filled < count:
        raise BrittleError(f"{folder} does not hold the examples. Evaluate with --keep-examples.")
    return whole


def write_gallery(folder: Path, run: Run, shown: Sequence[Shown]) -> None:
    """The change is kept apart and scaled, because it is often smaller than one 8-bit level."""
    run.gallery = [item.picture for item in shown]
    arrays: dict[str, Any] = {}
    for number, (picture, original, attacked) in enumerate(shown):
        change = attacked - original
        scale = float(np.abs(change).max()) / 127 or 1.0
        arrays[f"original_{picture.image}"] = (original * 255).round().astype(np.uint8)
        arrays[f"change_{number}"] = (change / scale).round().astype(np.int8)
        arrays[f"scale_{number}"] = np.float32(scale)
    if arrays:
        np.savez_compressed(buffer := io.BytesIO(), **arrays)
        write_whole(folder / GALLERY, buffer.getvalue())


def read_gallery(folder: Path, run: Run) -> Iterator[Shown]:
    """Nothing, if the file is gone."""
    if not (folder / GALLERY).is_file():
        return
    with np.load(folder / GALLERY) as arrays:
        for number, picture in enumerate(run.gallery):
            original = arrays[f"original_{picture.image}"] / np.float32(255)
            change = arrays[f"change_{number}"] * arrays[f"scale_{number}"]
            yield Shown(picture, original, (original + change).clip(0, 1))


def write_portraits(folder: Path, portraits: Iterable[tuple[str, Pixels]]) -> None:
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, pixels in portraits:
            picture = as_picture(pixels, _PORTRAIT_SIDE)
            with archive.open(f"{name}.webp", "w") as file:
                is_small = max(picture.size) <= EXACT_UP_TO
                picture.save(file, "WEBP", lossless=is_small, quality=60, method=1)
    write_whole(folder / PORTRAITS, buffer.getvalue())


def read_portraits(folder: Path) -> dict[str, bytes]:
    """WebP files by name; none, if the run has none."""
    if not (folder / PORTRAITS).is_file():
        return {}
    with ZipFile(folder / PORTRAITS) as archive:
        return {name.removesuffix(".webp"): archive.read(name) for name in archive.namelist()}


def as_picture(pixels: Pixels, largest: int, smooth: bool = True) -> Image.Image:
    shown = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    picture = Image.fromarray((shown * 255).round().astype(np.uint8))
    # Averaging would fade a picture of noise to plain grey.
    method = Image.Resampling.LANCZOS if smooth else Image.Resampling.NEAREST
    picture.thumbnail((largest, largest), method, reducing_gap=None)
    return picture
