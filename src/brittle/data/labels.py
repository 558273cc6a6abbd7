"""Matching the data's labels, and targets, to a model's classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cache, cached_property
from pathlib import Path

from brittle.data.samples import Label, Samples
from brittle.data.tables import read_mapping
from brittle.errors import BrittleError, listing
from brittle.files import PathLike
from brittle.names import match_key, printable

LabelMap = PathLike | Mapping[str, Label]
WORDNET_ID = re.compile(r"n[0-9]{8}")


class Classes:
    """A model's outputs, and their names if it has any."""

    def __init__(self, count: int, names: Sequence[str] | None) -> None:
        if names is not None and len(names) != count:
            raise BrittleError(
                f"There are {len(names)} class names, but the model has {count} classes. "
                "Give --classes one name per class, in the model's order."
            )
        self.count, self.named = count, names is not None
        self.names = [printable(name) for name in names or range(count)]

    @cached_property
    def short_names(self) -> list[str]:
        """Without synonyms: 'tench' for 'tench, Tinca tinca', unless two would then be equal."""
        firsts = [name.split(", ")[0] for name in self.names]
        counts = Counter(firsts)
        return [f if counts[f] == 1 else n for f, n in zip(firsts, self.names, strict=True)]

    @cached_property
    def _spellings(self) -> list[dict[str, list[int]]]:
        """From the strictest way to match a name to the loosest."""
        keys = [[match_key(part) for part in name.split(",")] for name in self.names]
        return [
            _places([name] for name in self.names),
            _places([match_key(name)] for name in self.names),
            _places(parts[:1] for parts in keys),
            _places(keys),
        ]

    def find(self, label: Label) -> int | None:
        """The class with this index, name, WordNet ID or number."""
        if isinstance(label, int):
            return label if 0 <= label < self.count else None
        for strictness, spellings in enumerate(self._spellings):
            places = spellings.get(match_key(label) if strictness else label, [])
            if len(places) > 1:
                options = listing(f"{i} ({self.names[i]})" for i in places)
                raise BrittleError(
                    f"{label!r} could be class {options}. Give the number, with --label-map "
                    "if it is a label."
                )
            if places:
                return places[0]
        if WORDNET_ID.fullmatch(label.lower()):
            return self._find_synset(label.lower())
        if not label.isdecimal():
            return None
        # Where the names are numbers themselves, a number is never read as a position.
        numbers = {int(name): i for i, name in enumerate(self.names) if name.isdecimal()}
        return numbers.get(int(label)) if len(numbers) == self.count else self.find(int(label))

    def require(self, label: Label) -> int:
        if (index := self.find(label)) is None:
            raise BrittleError(f"The model has no class {label!r}. {self.hint(label)}")
        return index

    def hint(self, label: Label) -> str:
        if not self.named or isinstance(label, int):
            return f"Its classes are numbered 0 to {self.count - 1}; --classes names them."
        spellings, key = self._spellings[-1], match_key(label)
        close = get_close_matches(key, spellings, 3, 0.7)
        close += [name for name in spellings if key in name.split()]
        names = dict.fromkeys(repr(self.short_names[spellings[name][0]]) for name in close[:4])
        if names:
            return f"Did you mean {' or '.join(names)}?"
        return f"Its classes are: {listing(self.short_names, 10)}."

    def _find_synset(self, synset: str) -> int | None:
        if synset not in imagenet_classes():
            return None
        index, name = imagenet_classes()[synset]
        if self.count == 1000 and (not self.named or _words(name) & _words(self.names[index])):
            return index
        return self.find(name.split(",")[0]) if self.named else None


def _words(name: str) -> set[str]:
    return set(re.findall(r"\w+", match_key(name)))


def _places(spellings: Iterable[list[str]]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for index, names in enumerate(spellings):
        for name in dict.fromkeys(names):
            places[name].append(index)
    return places


@cache
def imagenet_classes() -> dict[str, tuple[int, str]]:
    """The index and names of each ImageNet-1k class, by WordNet ID."""
    from timm.data.imagenet_info import ImageNetInfo

    info = ImageNetInfo()
    return {s: (i, info.label_name_to_description(s)) for i, s in enumerate(info.label_names())}


def _renaming(labels: Sequence[Label], label_map: LabelMap | None) -> dict[str, Label]:
    if label_map is None or isinstance(label_map, Mapping):
        return {str(label): value for label, value in (label_map or {}).items()}
    return dict(read_mapping(Path(label_map), [str(label) for label in labels]))


def named_classes(samples: Samples, label_map: LabelMap | None) -> list[Label]:
    """The classes that the data speaks of, in the model's terms."""
    given = [item.label for item in samples.items if item.label is not None]
    distinct = list(dict.fromkeys([*given, *samples.classes] if given else []))
    renamed = _renaming(distinct, label_map)
    return list(dict.fromkeys(renamed.get(str(label), label) for label in distinct))


def sorted_order_note(names: Iterable[str]) -> str:
    return (
        "The model names no classes, so they were taken in sorted order, as torchvision does: "
        f"{listing(names)}. If that is wrong, give --classes."
    )


def map_labels(
    samples: Samples, classes: Classes, label_map: LabelMap | None = None
) -> tuple[list[int], str | None]:
    """Each sample's class index and, if an order had to be assumed, a note that says so."""
    given = [item.label for item in samples.items if item.label is not None]
    distinct = list(dict.fromkeys(given))
    renamed = _renaming(distinct, label_map)
    index = {}
    for label in distinct:
        if str(label) in renamed:
            index[label] = classes.require(renamed[str(label)])
        elif (place := classes.find(label)) is not None:
            index[label] = place
    missing = [label for label in distinct if label not in index]
    if not missing:
        return [index[label] for label in given], None
    if not index and not classes.named and not any(str(label).isdecimal() for label in missing):
        for names in (samples.classes, distinct):  # with empty folders, then without
            if len(names) == classes.count:
                order = {name: place for place, name in enumerate(sorted(map(str, names)))}
                return [order[str(label)] for label in given], sorted_order_note(order)
    raise BrittleError(
        f"{len(missing)} of the data's {len(distinct)} labels match none of the model's "
        f"{classes.count} classes: {listing(map(repr, missing))}. {classes.hint(missing[0])} "
        "Rename them, or match them up with --label-map."
    )
