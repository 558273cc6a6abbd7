"""From a list of images to parts that can be opened: each row's file, label and part."""

import os
import unicodedata
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from brittle.data.columns import Labels, find_labels, rows_by_role
from brittle.data.finder import Finder
from brittle.data.folders import is_image
from brittle.data.naming import shareable_names
from brittle.data.parts import Part, Parts, Role, role_of, role_of_folder
from brittle.data.readers import FileReader
from brittle.data.samples import Samples, listed
from brittle.data.tables import Table
from brittle.data.text import Row
from brittle.errors import BrittleError, listing
from brittle.paths import shareable


class Entry(NamedTuple):
    row: Row
    name: str
    file: Path


def table_parts(table: Table, finder: Finder, folders: dict[Role, Path] | None = None) -> Parts:
    """Divided by its split column, or else by its name, or else by the `folders` of its images."""
    labels, own_role = find_labels(table), role_of(table.path.stem)
    groups: dict[Role, list[Entry]] = {}
    split = rows_by_role(table)
    for role, rows in split.items():
        role = own_role if role == "all" else role
        groups[role] = _locate(table, rows, role, finder)
    if folders and "all" in groups:
        roles = {folder.name: role for role, folder in folders.items()}
        for entry in groups.pop("all"):
            groups.setdefault(roles.get(entry.name.partition("/")[0], "all"), []).append(entry)
    name, parts = shareable(table.path), {}
    for role, entries in groups.items():
        title = name if len(groups) == 1 else f"the {role} rows of {name}"
        is_labelled = any(labels.of(entry.row) for entry in entries)
        opener = partial(_open, labels, entries, is_labelled, role)
        parts[role] = Part(title, is_labelled, opener)
    return parts


def _open(labels: Labels, entries: list[Entry], is_labelled: bool, role: Role) -> Samples:
    path = labels.table.path
    # A competition's test rows have no labels, but a whole column with none is a mistake.
    needs_labels = is_labelled or (bool(labels.columns) and role == "all")
    found: dict[Path, tuple[str, str | None]] = {}
    for row, name, file in entries:
        label = labels.of(row) or None
        if label is None and needs_labels:
            raise BrittleError(f"{path}, line {row.line} has no label. Fill it in or delete it.")
        if (earlier := found.setdefault(file, (name, label))[1]) != label:
            raise BrittleError(
                f"{path}, line {row.line} labels {name} {label!r}, but an earlier line says "
                f"{earlier!r}. Keep one of them: multi-label data cannot be used."
            )
    files, repeats = list(found), len(entries) - len(found)
    names = [name for name, _ in found.values()]
    notes = [f"{repeats} repeated rows of {shareable(path)} were counted once."] if repeats else []
    return Samples(
        shareable(path),
        FileReader(files),
        listed(shareable_names(names, files), [label for _, label in found.values()]),
        str(path.resolve()),
        classes=labels.classes,
        notes=notes,
        is_training_part=role == "all" and _are_in_training_folder(path, names),
    )


def _are_in_training_folder(table: Path, names: list[str]) -> bool:
    tops = {name.partition("/")[0] if "/" in name else "" for name in names}
    return role_of_folder(table.parent) == "train" or all(role_of(top) == "train" for top in tops)


def _locate(table: Table, rows: list[Row], role: Role, finder: Finder) -> list[Entry]:
    """A file that is not found is reported, or skipped, with the other unreadable ones."""
    names = [row.cell(table.key).replace("\\", "/") for row in rows]
    has_endings = is_image(table.rows[0].cell(table.key))
    bases = list(dict.fromkeys([table.path.parent, finder.folder, Path()]))
    files = [_as_written(bases, name) for name in names]
    # If most are where the table says, the rest are missing, whatever else has their names.
    is_exact = has_endings and 2 * files.count(None) <= len(files)
    candidates = [[] for _ in names] if is_exact else _candidates(names, role, finder)
    entries = []
    for row, name, file, found in zip(rows, names, files, candidates, strict=True):
        place = f"{table.path}, line {row.line}"
        if not name:
            raise BrittleError(f"{place} has no path. Fill it in or delete it.")
        if file is None and len(found) > 1:
            raise BrittleError(
                f"{place}: {name!r} could be {listing(found, 3)}. Write the whole path."
            )
        if file is None and found:
            name = found[0]
        elif file is None and has_endings and not is_image(name):
            raise BrittleError(f"{place}: {name!r} is not an image file. Correct it.")
        entries.append(Entry(row, name, file or finder.folder / name))
    return entries


def _as_written(bases: list[Path], name: str) -> Path | None:
    """From the first of `bases` that has it. macOS stores accents apart from letters."""
    spellings = [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
    for base in bases:
        for spelling in dict.fromkeys(spellings):
            # Unlike Path.is_file, this does not raise for a cell that is too long to be a name.
            if os.path.isfile(file := base / spelling):  # noqa: PTH113
                return file
    return None


def _candidates(names: list[str], role: Role, finder: Finder) -> list[list[str]]:
    """train/ and test/ may both have a 1.jpg. If most are in this part's own folder, all are."""

    @cache
    def is_own(folder: str) -> bool:
        return role != "all" and role in map(role_of, folder.split("/"))

    everywhere = [finder.matches(name) for name in names]
    own = [[path for path in paths if is_own(path.rpartition("/")[0])] for paths in everywhere]
    return own if 2 * sum(map(bool, own)) > len(own) else everywhere
