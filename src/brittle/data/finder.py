"""Finding the images that a table names by an id, or by only the end of their path."""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from brittle.data.folders import is_image, is_visible
from brittle.data.tables import plain_label

_DEEPEST = 4  # folders below the table, as in train/train/cat/images


class Finder:
    """The images in and below a folder. They are listed once, and only if they are asked for."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def matches(self, cell: str) -> list[str]:
        """The paths, from the folder, that `cell` could stand for."""
        name = unicodedata.normalize("NFC", cell.replace("\\", "/")).removeprefix("./")
        return self._index.get(name) or self._index.get(_as_number(plain_label(name)), [])

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self._walk():
            tail = unicodedata.normalize("NFC", path)
            while tail:
                stem = tail.rpartition(".")[0]
                index[tail].append(path)
                index[stem].append(path)
                if stem.isdecimal():
                    index[_as_number(stem)].append(path)
                tail = tail.partition("/")[2]
        return index

    def _walk(self) -> list[str]:
        found, seen = [], set()
        for folder, folders, files in os.walk(self.folder, followlinks=True):
            parts, real = Path(folder).relative_to(self.folder).parts, os.path.realpath(folder)
            if real in seen:  # by way of a link
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(filter(is_visible, folders)) if len(parts) < _DEEPEST else []
            images = (name for name in sorted(files) if is_visible(name) and is_image(name))
            found += ["/".join((*parts, name)) for name in images]
        return found


def _as_number(name: str) -> str:
    """Spreadsheets drop leading zeros. No path starts as this key does."""
    return "//" + name.lstrip("0") if name.isdecimal() else name
