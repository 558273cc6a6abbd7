"""A list of labelled images that have not been read yet, and the ways to choose among them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, zip_longest
from typing import NamedTuple

import torch
from torch import Tensor

from brittle.budgets import Bounds
from brittle.data.decode import digest
from brittle.data.preprocessing import Preprocessing
from brittle.data.readers import Reader
from brittle.errors import BrittleError, listing
from brittle.names import printable
from brittle.progress import Reporter
from brittle.randomness import shuffled

Label = int | str  # an int is a class index; a str is matched to the model's classes


class Sample(NamedTuple):
    key: int
    name: str
    label: Label | None
    digest: str = ""


@dataclass(frozen=True)
class Samples:
    """All of its text can be shared, except `path`."""

    name: str
    reader: Reader
    items: list[Sample]
    path: str | None = None  # the DATA string that opens it again
    classes: list[str] = field(default_factory=list)  # in order, with those that have no images
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    is_training_part: bool = False  # by the data's own account
    is_lopsided: bool = False  # the start of data that is sorted by class
    ranking: list[int] | None = (
        None  # if it is a sample, its keys in the order that they were drawn
    )

    def __len__(self) -> int:
        return len(self.items)

    @property
    def labelled(self) -> bool:
        return self.items[0].label is not None

    @property
    def given(self) -> int:
        """How many images there were before any were left out."""
        return self.reader.count

    @property
    def keys(self) -> list[int]:
        return [item.key for item in self.items]

    def take(self, positions: Sequence[int]) -> Samples:
        return replace(self, items=[self.items[i] for i in positions])

    def noting(self, *notes: str) -> Samples:
        return replace(self, notes=[*self.notes, *notes])

    def checked(self, reporter: Reporter, skip_unreadable: bool = False) -> Samples:
        """With each image's digest, after making sure that all can be read."""
        if self.items[0].digest:
            return self
        items, skipped = [], []
        remarks = defaultdict(list)  # what had to be assumed, and the files that it applies to
        results = self.reader.digests(self.keys, fully=skip_unreadable)
        with reporter.task("Checking images", len(self)) as update:
            for item, result in zip(self.items, results, strict=True):
                if isinstance(result, tuple):
                    found, remark = result
                    items.append(item._replace(digest=found))
                    remarks[remark].append(item.name)
                elif skip_unreadable:
                    skipped.append(item.name)
                else:
                    raise BrittleError(f"{result}. Fix or remove it, or pass --skip-unreadable.")
                if len(items) % 256 == 0:
                    update(len(items))
        if not items:
            raise BrittleError(f"None of the images in {self.name} can be read. Check the files.")
        notes = [f"In {listing(names, 2)}, {text}." for text, names in remarks.items() if text]
        return replace(self, items=items, skipped=skipped).noting(*notes)

    def digest(self) -> str:
        return digest(" ".join(f"{item.digest}:{item.label!a}" for item in self.items).encode())

    def by_class(self, seed: int) -> list[list[int]]:
        """The positions of each class's images, in a seeded order."""
        groups = defaultdict(list)
        for position in shuffled(len(self), seed):
            groups[self.items[position].label].append(position)
        return list(groups.values())

    def across_classes(self, count: int, seed: int) -> list[int]:
        """A seeded sample that takes from each class in turn."""
        turns = zip_longest(*self.by_class(seed))
        return [position for turn in turns for position in turn if position is not None][:count]

    def limited(self, limit: int | None, seed: int) -> Samples:
        """A seeded sample with each class in proportion, so that accuracy means the same."""
        if limit is not None and limit < 1:
            raise BrittleError(f"The limit is {limit}. Use 1 or more.")
        if limit is None or limit >= len(self):
            return self
        chosen = self._in_proportion(seed)[:limit]
        sample = replace(self.take(sorted(chosen)), ranking=self.take(chosen).keys)
        return sample.noting(f"A sample of {limit:,} of the {len(self):,} images was used.")

    def first(self, count: int | None) -> Samples:
        """In the data's own order."""
        if count is not None and count < 1:
            raise BrittleError(f"--first is {count}. Use 1 or more.")
        if count is None or count >= len(self):
            return self
        some = self.take(range(count))
        labels = [item.label for item in self.items]
        classes, stretches = len(set(labels)), sum(1 for _ in groupby(labels))
        is_sorted = stretches == classes < len(self)
        is_lopsided = is_sorted and len(set(labels[:count])) < classes
        note = f"The first {count:,} of the {len(self):,} images were used."
        return replace(some, is_lopsided=is_lopsided).noting(note)

    def first_drawn(self, count: int | None) -> Samples:
        """As `limited(count, 0)` on the whole data, also if these are a sample of it already."""
        if count is None or count >= len(self):
            return self
        chosen = self.fair_order()[:count]
        notes = [note for note in self.notes if not note.startswith("A sample of")]
        note = f"A sample of {count:,} of the images was used."
        ranking = self.take(chosen).keys
        return replace(self.take(sorted(chosen)), ranking=ranking, notes=[*notes, note])

    def fair_order(self) -> list[int]:
        """Every position, so that the first N are those of `limited(N, 0)` on the whole data."""
        if self.ranking is None:
            return self._in_proportion(0)
        place = {key: position for position, key in enumerate(self.keys)}
        return [place[key] for key in self.ranking if key in place]

    def _in_proportion(self, seed: int) -> list[int]:
        ranked = sorted(
            ((rank + 0.5) / len(group), turn, position)
            for turn, group in enumerate(self.by_class(seed))
            for rank, position in enumerate(group)
        )
        return [position for _, _, position in ranked]

    def split(self) -> tuple[Samples, Samples]:
        """A training part and a held-out part, stratified.

        It goes by content alone, so every model trained on the same data holds out the same
        images, and copies of one image stay on one side.
        """
        share = min(0.25, max(0.05, 1000 / len(self)))
        held = set()
        for group in self.by_class(0):
            digests = sorted({self.items[position].digest for position in group})
            held.update(digests[: min(len(digests) - 1, math.ceil(share * len(digests)))])
        if not held:
            raise BrittleError(f"{self.name} has too few images to hold any out. Add more.")
        training = [item for item in self.items if item.digest not in held]
        held_out = [item for item in self.items if item.digest in held]
        return replace(self, items=training), replace(self, items=held_out)

    def pixels(self, preprocessing: Preprocessing, bounds: Bounds) -> Tensor:
        """All of these images, in the declared range. Use `take` first for a batch."""
        return self.scaled(self.reader.read(self.keys, preprocessing), bounds)

    def scaled(self, pixels: Tensor, bounds: Bounds) -> Tensor:
        """What the reader has given, in the declared range."""
        if self.reader.holds_pictures and pixels.is_floating_point():
            return pixels * (bounds[1] - bounds[0]) + bounds[0]
        return in_range(pixels, bounds)


def listed(names: Sequence[object], labels: Sequence[Label | None]) -> list[Sample]:
    pairs = enumerate(zip(names, labels, strict=True))
    return [Sample(key, printable(name), label) for key, (name, label) in pairs]


def in_range(pixels: Tensor, bounds: Bounds) -> Tensor:
    """8-bit levels scaled to `bounds`, or floats as they are, in at least single precision."""
    if pixels.dtype == torch.uint8:
        return pixels / 255 * (bounds[1] - bounds[0]) + bounds[0]
    return pixels.to(torch.promote_types(pixels.dtype, torch.float32)).clamp(*bounds)


def check_range(lowest: float, highest: float, bounds: Bounds) -> None:
    rounding = 1e-6 * (bounds[1] - bounds[0])
    if not bounds[0] - rounding <= lowest <= highest <= bounds[1] + rounding:
        raise BrittleError(
            f"Pixels run from {lowest:.4g} to {highest:.4g}, outside the range [{bounds[0]:g}, "
            f"{bounds[1]:g}]. Pass images before normalisation, with mean= and std=, "
            "or declare their range with bounds=."
        )
