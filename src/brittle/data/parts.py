"""The parts that data divides itself into: what they are called, and which one to use."""

import filecmp
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from brittle.data.readers import FileReader
from brittle.data.samples import Samples
from brittle.errors import BrittleError, listing

Role = Literal["train", "validation", "test", "all"]
Purpose = Literal["train", "held-out"]

# Where several names have one role, the first is preferred.
ROLE_WORDS: dict[str, Role] = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "valset", "validate"), "validation"),
    **dict.fromkeys(("test", "testing", "testset", "holdout", "heldout", "eval", "dev"), "test"),
}
# These say nothing about what the images show.
FILLER_WORDS = frozenset({
    "image", "images", "img", "imgs", "jpegimages", "photos", "pictures", "files", "data",
    "dataset", "set", "split", "part", "batch",
})  # fmt: skip
_FILES_COMPARED, _DEEPEST_IN_PART = 1000, 3


@dataclass(frozen=True)
class Part:
    title: str  # fit for sharing
    labelled: bool
    open: Callable[[], Samples]

    def noting(self, *notes: str) -> Part:
        return replace(self, open=lambda: self.open().noting(*notes))


Parts = dict[Role, Part]


def words(name: str) -> list[str]:
    """'seg_train', 'segTrain' and 'Seg train 2' all give seg and train."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def role_of(name: str) -> Role:
    """What a name such as `train_images`, `x_test` or `trainLabels` says that it holds."""
    roles = {ROLE_WORDS[word] for word in words(name) if word in ROLE_WORDS}
    return roles.pop() if len(roles) == 1 else "all"


def role_of_folder(folder: Path) -> Role:
    """`train` and `train/images` have a role, but a project's `adversarial-training` has none."""
    folder = folder.absolute()
    name = folder.parent.name if is_filler(folder.name) else folder.name
    return "all" if subject_of(name) else role_of(name)


def subject_of(name: str) -> tuple[str, ...]:
    """What a name says apart from its role: seg, for `seg_train_images`."""
    return tuple(w for w in words(name) if w not in ROLE_WORDS and w not in FILLER_WORDS)


def is_filler(name: str) -> bool:
    return bool(words(name)) and FILLER_WORDS.issuperset(words(name))


def held_out_role(parts: Parts) -> Role | None:
    """The first held-out part that has labels. One without them will do only if none has any."""
    has_labels = any(part.labelled for part in parts.values())
    roles: tuple[Role, ...] = ("validation", "test")
    return next((r for r in roles if r in parts and parts[r].labelled == has_labels), None)


def training_role(parts: Parts) -> Role | None:
    roles: tuple[Role, ...] = ("train", "all")
    return next((role for role in roles if role in parts), None)


def open_part(parts: Parts, purpose: Purpose) -> Samples:
    """The part that suits `purpose`, or else the one that there is, with notes that say which."""
    training, held_out = training_role(parts), held_out_role(parts)
    role = (training or held_out) if purpose == "train" else (held_out or training)
    assert role is not None
    part, notes = parts[role], []
    if purpose == "held-out" and role == training and "validation" in parts:
        raise BrittleError(
            f"{parts['validation'].title} has no labels, and the images in {part.title} are not "
            "held out. Sort the former into class folders or put a CSV of their labels beside "
            "them, or give either one as DATA."
        )
    if role == held_out and len(parts) > 1:
        notes.append(f"The held-out images in {part.title} were used.")
    elif role == "train" and purpose == "held-out" and len(parts) > 1:
        notes.append(f"The training images in {part.title} were used.")
    if part.labelled and (unlabelled := [p.title for p in parts.values() if not p.labelled]):
        notes.append(f"Not used, for lack of labels: {listing(unlabelled)}.")
    samples = part.open()
    is_training_part = samples.is_training_part or role == "train"
    if role == held_out and "train" in parts and _has_copies_from_training(samples):
        notes.append("Some of them are copies of training images.")
        is_training_part = True
    return replace(samples, notes=notes + samples.notes, is_training_part=is_training_part)


def is_beside_training(data: object) -> bool:
    """Whether DATA is a held-out folder that has a training folder beside it."""
    path = data[0] if isinstance(data, list) and len(data) == 1 else data
    if not isinstance(path, str | Path):
        return False
    return Path(path).is_dir() and bool(_training_beside(Path(path)))


def _training_beside(folder: Path) -> list[Path]:
    if role_of(folder.name) not in ("validation", "test"):
        return []
    return [other for other in folder.parent.iterdir() if role_of(other.name) == "train"]


def _has_copies_from_training(held_out: Samples) -> bool:
    """Looks only for the same file at the same place, since a training part can be huge."""
    if not isinstance(held_out.reader, FileReader):
        return False
    training_folders_beside = cache(_training_beside)
    paths = held_out.reader.paths
    for path in paths[:: 1 + len(paths) // _FILES_COMPARED]:
        for folder in path.parents[:_DEEPEST_IN_PART]:
            twins = (other / path.relative_to(folder) for other in training_folders_beside(folder))
            if path.is_file() and any(t.is_file() and filecmp.cmp(path, t, False) for t in twins):
                return True
    return False
