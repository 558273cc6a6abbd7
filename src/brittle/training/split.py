"""The images to train on and those to hold out, and the classes that they name."""

from dataclasses import dataclass, replace

from brittle.data.samples import Samples
from brittle.data.sources import Data, has_own_split, open_parts, parts_of
from brittle.errors import BrittleError, listing
from brittle.names import match_key, natural_key
from brittle.progress import Reporter

_MOST_CLASSES = 100_000


@dataclass(frozen=True)
class Split:
    training: Samples
    held_out: Samples
    is_ours: bool  # and not the data's own
    note: str | None = None

    @classmethod
    def open(cls, data: Data, reporter: Reporter, skip_unreadable: bool) -> Split:
        parts = parts_of(data)
        training, held_out = open_parts(parts, reporter, skip_unreadable)
        if not training.labelled:
            raise BrittleError(
                f"{training.name} has no labels. Put the images in one folder per class, "
                "or a CSV of their labels beside them."
            )
        if len({match_key(item.label) for item in training.items}) < 2:
            raise BrittleError(
                f"{training.name} has only one class, {str(training.items[0].label)!r}. Training "
                "needs at least two, each in a folder of its own."
            )
        return cls(training, held_out, is_ours=not has_own_split(parts))

    @property
    def labels_together(self) -> Samples:
        """Only for matching labels: its keys may be those of two readers."""
        return replace(self.training, items=self.training.items + self.held_out.items)

    def class_names(self) -> list[str]:
        """For a model that has none yet."""
        labels = {item.label for item in self.training.items}
        numbers = [label for label in labels if isinstance(label, int)]
        if numbers and not 0 <= min(numbers) <= max(numbers) < _MOST_CLASSES:
            raise BrittleError(
                f"Labels run from {min(numbers)} to {max(numbers)}. Number them from 0."
            )
        spellings = sorted((str(label) for label in labels), key=natural_key, reverse=True)
        names = sorted({match_key(name): name for name in spellings}.values(), key=natural_key)
        if numbers:
            names = self.training.classes or [str(i) for i in range(max(numbers) + 1)]
        self._require_known(names)
        return names

    def unseen(self, trained_on: frozenset[str]) -> Split:
        """Without held-out images that the starting model has seen, or that training would."""
        every = self.held_out.items
        if all(item.digest in trained_on for item in every):
            raise BrittleError(
                f"The model was trained on all held-out images of {self.held_out.name}, so "
                "nothing could show a gain. Add new images, in a validation folder."
            )
        seen = trained_on | {item.digest for item in self.training.items}
        items = [item for item in every if item.digest not in seen]
        if not items:
            return replace(
                self, note="All held-out images are training images: the figures are too high."
            )
        if len(items) == len(every):
            return self
        note = (
            f"{len(every) - len(items):,} held-out images are training images, and were left out."
        )
        return replace(self, held_out=replace(self.held_out, items=items), note=note)

    def _require_known(self, names: list[str]) -> None:
        known = {match_key(name) for name in names}
        labels = {item.label for item in self.held_out.items if isinstance(item.label, str)}
        if strangers := sorted(label for label in labels if match_key(label) not in known):
            raise BrittleError(
                f"{self.held_out.name} has classes that {self.training.name} lacks: "
                f"{listing(strangers)}. Give both the same class folders."
            )
