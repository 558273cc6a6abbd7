"""Finding images and their classes in a tree of folders."""

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from brittle.data.decode import ENDINGS
from brittle.data.readers import FileReader
from brittle.data.samples import Sample, Samples
from brittle.errors import BrittleError, listing
from brittle.files import UNFINISHED
from brittle.names import natural_key, printable

_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}
_TRAINING = ("train", "training")
_HELD_OUT = ("validation", "valid", "val", "test", "testing")


def split_folders(root: Path) -> tuple[Path | None, Path | None]:
    """The training and held-out folders, if that is how `root` is arranged."""
    folders = {entry.name.lower(): entry for entry in _entries(root) if entry.is_dir()}
    train = next((folders[name] for name in _TRAINING if name in folders), None)
    held_out = next((folders[name] for name in _HELD_OUT if name in folders), None)
    # "train" may just as well be a class, beside "bus" and "car".
    if not (train and held_out) and not folders.keys() <= {*_TRAINING, *_HELD_OUT}:
        return None, None
    if train and held_out and _holds_classes(train) and not _holds_classes(held_out):
        return train, None  # a competition's test folder, which has no labels
    return train, held_out


def _holds_classes(folder: Path) -> bool:
    return any(entry.is_dir() for entry in _entries(folder))


def open_folder(root: Path) -> Samples:
    entries = _entries(root)
    folders = {entry: list(_files(entry, {root.resolve()})) for entry in entries if entry.is_dir()}
    found = [(path, folder.name) for folder, paths in folders.items() for path in paths]
    images = [(path, label) for path, label in found if _is_image(path)]
    loose = [entry for entry in entries if entry not in folders and _is_image(entry)]
    if not images and not loose:
        raise BrittleError(f"There are no images in {root}. Give it a folder of images per class.")
    if images and len(loose) > len(images) / 4:
        raise BrittleError(
            f"{root} has {len(loose)} images of its own beside folders with {len(images)}, so "
            "the labels are unclear. Move them into class folders, or list the files as DATA."
        )
    ignored = [path for path, _ in found if not _is_image(path)] + (loose if images else [])
    names = listing((path.relative_to(root) for path in ignored), 3)
    paths = [path for path, _ in images] or loose
    labels = [_composed(label) for _, label in images] if images else [None for _ in loose]
    return Samples(
        str(root),
        FileReader(paths),
        listed([path.relative_to(root).as_posix() for path in paths], labels),
        str(root.resolve()),
        classes=[_composed(folder.name) for folder in folders] if images else [],
        notes=[f"Left out, as not an image in a class folder: {names}."] if ignored else [],
    )


def image_files(folder: Path) -> list[Path]:
    """Every image at any depth."""
    found = [path for path in _files(folder, set()) if _is_image(path)] if folder.is_dir() else []
    if not found:
        raise BrittleError(f"There are no images in {folder}. Check the path.")
    return found


def open_files(paths: Sequence[Path]) -> Samples:
    for path in paths:
        if not path.is_file():
            raise BrittleError(f"There is no file {path}. Give image files, or one folder.")
    return Samples(listing(paths, 3), FileReader(paths), listed(paths, [None] * len(paths)))


def listed(names: Sequence[object], labels: Sequence[int | str | None]) -> list[Sample]:
    pairs = enumerate(zip(names, labels, strict=True))
    return [Sample(key, printable(name), label) for key, (name, label) in pairs]


def _composed(name: str) -> str:
    """macOS stores accents apart from their letters."""
    return printable(unicodedata.normalize("NFC", name))


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in ENDINGS


def _entries(folder: Path) -> list[Path]:
    def is_ours(entry: Path) -> bool:
        is_run = (entry / "report.html").exists() and (entry / "result.json").exists()
        return is_run or (entry / "model.json").exists() or (entry / UNFINISHED / ".lock").exists()

    visible = (e for e in folder.iterdir() if e.name[0] != "." and e.name not in _SYSTEM_FOLDERS)
    kept = (entry for entry in visible if _is_image(entry) or not is_ours(entry))
    return sorted(kept, key=lambda entry: natural_key(entry.name))


def _files(folder: Path, above: set[Path]) -> Iterator[Path]:
    if folder.resolve() in above:  # a link back up the tree
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _files(entry, above | {folder.resolve()})
        else:
            yield entry
