"""How a folder is arranged: its parts, and folders that only wrap others."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from pathlib import Path

from brittle.data.folders import are_too_many_loose, contents, images_in, is_image, open_folder
from brittle.data.image_lists import LIST_ENDINGS
from brittle.data.label_files import parts_from_tables
from brittle.data.parts import (
    FILLER_WORDS,
    ROLE_WORDS,
    Part,
    Parts,
    Role,
    is_filler,
    role_of,
    role_of_folder,
    subject_of,
    words,
)
from brittle.errors import listing
from brittle.names import printable
from brittle.paths import shareable

_SHEET_ENDINGS = (".csv", ".tsv", ".jsonl", ".xlsx", ".xls", ".ods", ".parquet")
_OTHER_LABEL_ENDINGS = (".txt", ".json", ".xml", ".mat", ".npy")


def folder_parts(root: Path) -> Parts:
    parts, _ = _parts_in(root, "all")
    if "all" in parts and not parts["all"].labelled:
        parts["all"] = parts["all"].noting(*_about_tables_above(root.absolute()))
    is_training = "train" in (role_of(root.absolute().name), role_of_folder(root))
    if parts.keys() == {"all"} and is_training:
        return {"train": parts["all"]}
    return parts


def _parts_in(
    folder: Path, role: Role, classes: Collection[str] = ()
) -> tuple[Parts, dict[Role, Path]]:
    """The parts, and the folders of those that a table further up may still give labels to.

    A folder that is named as one of the training part's `classes` is that class.
    """
    folders, files = contents(folder)
    filled = _filled(folders)
    loose = [file for file in files if is_image(file.name)]
    split = _split_folders(folders) if role == "all" else {}
    notes = []
    if split:
        parts: Parts = {}
        bare: dict[Role, Path] = {}
        trained = _filled(contents(split["train"])[0]) if "train" in split else []
        classes = [inner.name for inner in trained] if _are_classes(trained, []) else []
        for inner_role, inner in split.items():
            if inner in filled or not filled:
                inner_parts, inner_bare = _parts_in(inner, inner_role, classes)
                parts, bare = inner_parts | parts, inner_bare | bare
        if others := [printable(inner.name) for inner in filled if inner not in split.values()]:
            notes.append(f"Left out, as beside the data's own parts: {listing(others)}.")
    elif not loose and len(filled) == 1 and _only_wraps(folder, filled[0], role, classes):
        parts, bare = _parts_in(filled[0], role, classes)
    else:
        parts = {role: Part(shareable(folder), bool(filled), partial(open_folder, folder))}
        bare = {} if _are_classes(filled, loose) else {role: folder}
    # Tables are often kept in a folder of their own, such as annotations.
    aside = [file for inner in folders if inner not in filled for file in contents(inner)[1]]
    if bare:
        files += aside
    listed, used = parts_from_tables(folder, files, role, split, bare)
    if listed:
        settled = {r: part for r, part in parts.items() if r not in bare}
        # A folder that is not itself a part has been divided up by its tables.
        parts = (parts if split else {}) | listed | settled
        bare = {r: inner for r, inner in bare.items() if r in parts and r not in listed}
    notes += _about_unread([file for file in files if file not in used], parts)
    if not split and not bare and not listed:
        notes += _about_split_lists(files + aside)
    return {r: part.noting(*notes) for r, part in parts.items()}, bare


def _filled(folders: list[Path]) -> list[Path]:
    return [folder for folder in folders if any(images_in(folder))]


def _about_split_lists(files: list[Path]) -> list[str]:
    """Food-101 has all its images in class folders, and its parts in train.txt and test.txt."""
    lists = [f.name for f in files if f.suffix in LIST_ENDINGS and f.stem.lower() in ROLE_WORDS]
    note = f"The class folders were used whole, not divided as in {listing(lists)}."
    return [note] if lists else []


def _about_tables_above(folder: Path) -> list[str]:
    """DATA is `train_images`, say, and train.csv lies beside it."""
    role = role_of(folder.name)
    if role == "all" and not is_filler(folder.name):
        return []
    tables = sorted(file for ending in LIST_ENDINGS for file in folder.parent.glob(f"*{ending}"))
    fitting = [f.name for f in tables if role_of(f.stem) == role != "all" or f.suffix == ".csv"]
    names = printable(listing(fitting, 3))
    remedy = "To use labels from there, give the table as DATA."
    return [f"The folder above holds {names}. {remedy}"] if names else []


def _about_unread(files: list[Path], parts: Parts) -> list[str]:
    has_labels = any(part.labelled for part in parts.values())
    endings = _SHEET_ENDINGS if has_labels else _SHEET_ENDINGS + _OTHER_LABEL_ENDINGS
    names = printable(listing((file.name for file in files if file.suffix.lower() in endings), 3))
    remedy = "To use a table of labels, give it as DATA, saved as CSV."
    return [f"No labels were taken from {names}. {remedy}"] if names else []


def _split_folders(folders: list[Path]) -> dict[Role, Path]:
    """Those that are named alike but for their role, as seg_train and seg_test are."""
    families: dict[tuple[str, ...], dict[Role, Path]] = defaultdict(dict)
    for folder in sorted(folders, key=_preference):
        if (role := role_of(folder.name)) != "all":
            families[subject_of(folder.name)].setdefault(role, folder)
    for family in families.values():
        if "train" in family and len(family) > 1:
            return family
    # "train" may just as well be a class, beside "bus" and "car".
    if len(families) != 1:
        return {}
    ((subject, family),) = families.items()
    others = [folder for folder in folders if folder not in family.values()]
    if any(folder.name.lower() not in ROLE_WORDS for folder in others):
        return {}
    return family if len(family) > 1 or not subject else {}


def _preference(folder: Path) -> int:
    """`val` before `val_images`."""
    names = list(ROLE_WORDS)
    return names.index(folder.name.lower()) if folder.name.lower() in names else len(names)


def _only_wraps(outer: Path, inner: Path, role: Role, classes: Collection[str]) -> bool:
    """Whether the one folder in `outer` is left from unpacking an archive, and not a class."""
    if inner.is_symlink() and outer.resolve().is_relative_to(inner.resolve()):
        return False
    if inner.name in classes:
        return False
    if is_filler(inner.name) or (role != "all" and role_of(inner.name) == role):
        return True
    folders, _ = contents(inner)
    if inner.name == outer.absolute().name:
        return bool(folders) or role_of(inner.name) != "all"
    if role == "test" and inner.name.lower() in ("unknown", "unlabeled", "unlabelled"):
        return True  # Keras reads only class folders, so people invent one
    return role == "all" and len(_split_folders(folders)) > 1


def _are_classes(folders: list[Path], loose: list[Path]) -> bool:
    """Whether the folders' names are so clearly the labels that no table overrules them."""
    if len(folders) < 2 or all(FILLER_WORDS.intersection(words(f.name)) for f in folders):
        return False
    in_folders = (1 for folder in folders for _ in images_in(folder))
    return not loose or not are_too_many_loose(len(loose), sum(in_folders))
