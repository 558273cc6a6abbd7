"""Labelled images, served in plain or augmented batches."""

from dataclasses import dataclass
from functools import cached_property

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from brittle.budgets import Bounds
from brittle.data.decode import Picture
from brittle.data.preprocessing import Preprocessing, at_one_depth, reshaped, to_levels
from brittle.data.samples import Samples
from brittle.randomness import fork, uniform

_MOST_CACHED_BYTES = 2**30


@dataclass(frozen=True)
class Corpus:
    samples: Samples
    places: dict[str, int]  # of each label, among the model's classes
    preprocessing: Preprocessing
    bounds: Bounds
    shape: tuple[int, ...]  # of the model's input
    may_mirror: bool = True

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def labels(self) -> Tensor:
        return torch.tensor([self.places[str(item.label)] for item in self.samples.items])

    @property
    def can_crop(self) -> bool:
        """Crops are cut from pictures, which not every tensor can be made into."""
        is_like_one = self.bounds == (0, 1) and self.shape[0] in (1, 3)
        return self.samples.reader.holds_pictures or is_like_one

    @property
    def _flip_chance(self) -> float:
        """Grey images are often digits or letters, which a mirror would change."""
        return 0.5 if self.may_mirror and self.shape[0] == 3 else 0.0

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
            return self.samples.scaled(self._cache[positions], self.bounds).float()
        return self.samples.take(positions.tolist()).pixels(self.preprocessing, self.bounds).float()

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

    def views(
        self, positions: Tensor, salt: int, crops: int, *, plain: bool, least_area: float = 0.4
    ) -> Tensor:
        """[images, views, C, H, W]: the plain image if asked for, then random crops of it.

        Each file is decoded once for all its views.
        """
        dice = uniform(fork(positions.int(), salt), 5 * crops).view(len(positions), crops, 5)
        dice[:, :, 0] = least_area + (1 - least_area) * dice[:, :, 0]
        keys = [self.samples.items[position].key for position in positions.tolist()]
        throws = dict(zip(keys, dice.tolist(), strict=True))
        geometry = self.preprocessing.model_copy(update={"channels": None})

        def cut(key: int, picture: Picture) -> Tensor:
            def all_views(image: Image.Image) -> Tensor:
                views = [geometry(image)] if plain else []
                return torch.stack(views + [self._crop(image, *throw) for throw in throws[key]])

            return reshaped(picture, self.preprocessing, all_views)

        detail = 3 * max(self.shape)
        cuts = self.samples.reader.transformed(keys, cut, detail)
        return self.samples.scaled(torch.stack(at_one_depth(cuts)), self.bounds).float()

    def _crop(
        self, picture: Image.Image, area: float, shape: float, top: float, left: float, flip: float
    ) -> Tensor:
        side = (picture.width * picture.height * area) ** 0.5
        stretch = (4 / 3) ** (shape - 0.5)
        width, height = min(picture.width, side * stretch), min(picture.height, side / stretch)
        left, top = left * (picture.width - width), top * (picture.height - height)
        box = (left, top, min(picture.width, left + width), min(picture.height, top + height))
        view = picture.resize((self.shape[2], self.shape[1]), self.preprocessing.resampling, box)
        return to_levels(ImageOps.mirror(view) if flip < self._flip_chance else view)
