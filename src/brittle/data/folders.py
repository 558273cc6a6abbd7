"""Finding images and their classes in a tree of folders."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from brittle.data.decode import ENDINGS
from brittle.data.naming import shareable_names
from brittle.data.readers import FileReader
from brittle.data.samples import Samples, listed
from brittle.errors import BrittleError, listing
from brittle.files import UNFINISHED
from brittle.names import natural_key, printable
from brittle.paths import shareable

_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}
_FILE_ENDING = re.compile(r"\.[A-Za-z][A-Za-z0-9]{0,4}$")


def open_folder(root: Path) -> Samples:
    """Class folders, or images with no labels."""
    folders, files = contents(root)
    # macOS stores accents apart from their letters.
    classes = [printable(unicodedata.normalize("NFC", folder.name)) for folder in folders]
    images, labels, ignored = [], [], []
    for folder, label in zip(folders, classes, strict=True):
        for path in _files(folder, {root.resolve()}):
            if is_image(path.name):
                images.append(path)
                labels.append(label)
            else:
                ignored.append(path)
    loose = [file for file in files if is_image(file.name)]
    if not images and not loose:
        raise BrittleError(f"There are no images in {root}. Give it a folder of images per class.")
    if images and are_too_many_loose(len(loose), len(images)):
        raise BrittleError(
            f"{root} has {len(loose)} images of its own beside folders with {len(images)}, so "
            "the labels are unclear. Move them into class folders, or list the files as DATA."
        )
    if images:
        ignored += loose
    paths = images or loose
    names = printable(listing((_name_within(root, path) for path in ignored), 3))
    return Samples(
        shareable(root),
        FileReader(paths),
        listed([_name_within(root, path) for path in paths], labels or [None] * len(loose)),
        str(root.resolve()),
        classes=classes if images else [],
        notes=[f"Left out, as not an image in a class folder: {names}."] if ignored else [],
    )


def are_too_many_loose(loose: int, in_folders: int) -> bool:
    """A few images beside class folders are previews or logos; more are part of the data."""
    return loose > in_folders / 4


def open_files(paths: Sequence[Path]) -> Samples:
    for path in paths:
        if not path.is_file():
            raise BrittleError(f"There is no file {path}. Give image files, or one folder.")
    names = shareable_names([path.as_posix() for path in paths], paths)
    return Samples(listing(names, 3), FileReader(paths), listed(names, [None] * len(paths)))


def image_files(folder: Path) -> list[Path]:
    """Every image at any depth."""
    found = list(images_in(folder)) if folder.is_dir() else []
    if not found:
        raise BrittleError(f"There are no images in {folder}. Check the path.")
    return found


def images_in(folder: Path) -> Iterator[Path]:
    return (path for path in _files(folder, set()) if is_image(path.name))


def is_image(name: str) -> bool:
    stem, _, ending = name.rpartition(".")
    return bool(stem) and f".{ending.lower()}" in ENDINGS


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_FOLDERS


def _name_within(root: Path, path: Path) -> str:
    """`relative_to`, at a fraction of its cost."""
    return "/".join(path.parts[len(root.parts) :])


def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folders and the files directly in `folder`."""
    entries = _entries(folder)
    folders = [path for path, is_folder in entries if is_folder]
    return folders, [path for path, is_folder in entries if not is_folder]


def _entries(folder: Path) -> list[tuple[Path, bool]]:
    """In natural order, each with whether it is a folder."""
    with os.scandir(folder) as scan:
        visible = [entry for entry in scan if is_visible(entry.name)]
    entries = []
    for entry in sorted(visible, key=lambda entry: natural_key(entry.name)):
        path = folder / entry.name
        if entry.is_symlink() and not path.exists():
            # A lost image is reported with the other unreadable files, but a lost class is not.
            if not _FILE_ENDING.search(path.name):
                raise BrittleError(
                    f"{path} is a link to {path.readlink()}, which is not there, so its images "
                    "would be missing. Repair the link or remove it."
                )
            entries.append((path, False))
        elif not (entry.is_dir() and _is_our_output(path)):
            entries.append((path, entry.is_dir()))
    return entries


def _is_our_output(folder: Path) -> bool:
    is_run = (folder / "report.html").exists() and (folder / "result.json").exists()
    return is_run or (folder / "model.json").exists() or any(folder.glob(f"{UNFINISHED}/.*lock"))


def _files(folder: Path, above: set[Path]) -> Iterator[Path]:
    if folder.resolve() in above:  # a link back up the tree
        return
    for path, is_folder in _entries(folder):
        if is_folder:
            yield from _files(path, above | {folder.resolve()})
        else:
            yield path
