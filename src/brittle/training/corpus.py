"""The images to train on and to hold out, with their classes, served in augmented batches."""

from functools import cached_property

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from brittle.data.decode import Picture
from brittle.data.labels import Classes, map_labels
from brittle.data.preprocessing import Preprocessing, at_one_depth, reshaped, to_levels
from brittle.data.samples import Samples, check_range, in_range
from brittle.data.sources import Data, open_parts
from brittle.errors import BrittleError, listing
from brittle.names import match_key, natural_key
from brittle.progress import Reporter
from brittle.randomness import fork, uniform

_MOST_CACHED_BYTES = 2**30
_MOST_CLASSES = 100_000
UNIT = (0.0, 1.0)


def open_split(
    data: Data, reporter: Reporter, skip_unreadable: bool
) -> tuple[Samples, Samples, list[str]]:
    """The training images, the held-out images, and the class names."""
    train, held_out = open_parts(data, reporter, skip_unreadable)
    if not train.labelled:
        raise BrittleError(
            f"{train.name} has no labels. Put the images in one folder per class, "
            "or a CSV of their labels beside them."
        )
    classes = _class_names(train)
    for part in (train, held_out):
        if part.reader.seen_range:
            check_range(*part.reader.seen_range, UNIT)
    known = {match_key(name) for name in classes}
    labels = {item.label for item in held_out.items if isinstance(item.label, str)}
    if strangers := sorted(label for label in labels if match_key(label) not in known):
        raise BrittleError(
            f"{held_out.name} has classes that {train.name} lacks: {listing(strangers)}. "
            "Give both the same class folders."
        )
    return train, held_out, classes


def _class_names(samples: Samples) -> list[str]:
    labels = {item.label for item in samples.items}
    numbers = [label for label in labels if isinstance(label, int)]
    if numbers and not 0 <= min(numbers) <= max(numbers) < _MOST_CLASSES:
        raise BrittleError(f"Labels run from {min(numbers)} to {max(numbers)}. Number them from 0.")
    spellings = sorted((str(label) for label in labels), key=natural_key, reverse=True)
    names = sorted({match_key(name): name for name in spellings}.values(), key=natural_key)
    if len(names) < 2:
        raise BrittleError(
            f"{samples.name} has only one class, {names[0]!r}. Training needs at least two, "
            "each in a folder of its own."
        )
    if not numbers:
        return names
    return samples.classes or [str(i) for i in range(max(numbers) + 1)]


class Corpus:
    def __init__(self, samples: Samples, classes: list[str], preprocessing: Preprocessing) -> None:
        self.samples, self.preprocessing = samples, preprocessing
        self.labels = torch.tensor(map_labels(samples, Classes(len(classes), classes))[0])
        # Grey images are often digits or letters, which a mirror would change.
        self._flip_chance = 0.5 if preprocessing.channels == 3 else 0.0

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def _cache(self) -> Tensor | None:
        keys, read = self.samples.keys, self.samples.reader.read
        if read(keys[:1], self.preprocessing).nbytes * len(keys) > _MOST_CACHED_BYTES:
            return None
        blocks = (keys[start : start + 1024] for start in range(0, len(keys), 1024))
        return torch.cat(at_one_depth([read(block, self.preprocessing) for block in blocks]))

    def plain(self, positions: Tensor) -> Tensor:
        """As the model will see them in use."""
        if self._cache is not None:
            return in_range(self._cache[positions], UNIT).float()
        return self.samples.take(positions.tolist()).pixels(self.preprocessing, UNIT).float()

    def shifted(self, positions: Tensor, salt: int) -> Tensor:
        """Moved by up to an eighth of a side, and mirrored half of the time."""
        x, dice = self.plain(positions), uniform(fork(positions.int(), salt), 3)
        height, width = x.shape[2:]
        reach = min(height, width) // 8
        padded = F.pad(x, (reach,) * 4, "reflect")
        corners = (dice[:, :2] * (2 * reach + 1)).long().tolist()
        pairs = zip(padded, corners, strict=True)
        x = torch.stack([image[:, t : t + height, s : s + width] for image, (t, s) in pairs])
        return torch.where((dice[:, 2] < self._flip_chance).view(-1, 1, 1, 1), x.flip(3), x)

    def views(self, positions: Tensor, salt: int, crops: int, plain: bool) -> Tensor:
        """[images, views, C, H, W]: the plain image if asked for, then random crops of it.

        Each file is decoded once for all its views.
        """
        dice = uniform(fork(positions.int(), salt), 5 * crops).view(len(positions), crops, 5)
        keys = [self.samples.items[position].key for position in positions.tolist()]
        throws = dict(zip(keys, dice.tolist(), strict=True))
        geometry = self.preprocessing.model_copy(update={"channels": None})

        def cut(key: int, picture: Picture) -> Tensor:
            def all_views(image: Image.Image) -> Tensor:
                views = [geometry(image)] if plain else []
                return torch.stack(views + [self._crop(image, *throw) for throw in throws[key]])

            return reshaped(picture, self.preprocessing, all_views)

        detail = 3 * max(self.preprocessing.size or (0,))
        cuts = self.samples.reader.transformed(keys, cut, detail)
        return in_range(torch.stack(at_one_depth(cuts)), UNIT)

    def _crop(
        self, picture: Image.Image, area: float, shape: float, top: float, left: float, flip: float
    ) -> Tensor:
        assert self.preprocessing.size
        side = (picture.width * picture.height * (0.4 + 0.6 * area)) ** 0.5
        stretch = (4 / 3) ** (shape - 0.5)
        width, height = min(picture.width, side * stretch), min(picture.height, side / stretch)
        left, top = left * (picture.width - width), top * (picture.height - height)
        box = (left, top, min(picture.width, left + width), min(picture.height, top + height))
        view = picture.resize(self.preprocessing.size[::-1], self.preprocessing.resampling, box)
        return to_levels(ImageOps.mirror(view) if flip < self._flip_chance else view)
