"""A run's stored pictures, made ready for a page."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from brittle.report.pictures import data_url, difference, visibility
from brittle.runs.schema import ImageRecord, Picture, Run
from brittle.runs.store import read_gallery

_MOST_TILES, _PICTURE_SIDE = 96, 224


@dataclass(frozen=True)
class Tile:
    picture: Picture
    record: ImageRecord
    original: str
    attacked: str
    change: str
    gain: float
    psnr: float
    ssim: float


@dataclass(frozen=True)
class Step:
    """The gallery at one budget."""

    eps: float
    tiles: list[Tile]

    @property
    def changed(self) -> list[Tile]:
        """Under a cap, an image that has held is shown as it is."""
        return [tile for tile in self.tiles if tile.picture.distance] or self.tiles

    @property
    def size(self) -> float:
        """An attack need not spend its whole budget."""
        return median(tile.picture.distance for tile in self.changed)

    @property
    def psnr(self) -> float:
        return median(tile.psnr for tile in self.changed)

    @property
    def ssim(self) -> float:
        return median(tile.ssim for tile in self.changed)

    @property
    def looks(self) -> str:
        if self.psnr == math.inf:
            return "no change"
        return "hard to see" if self.psnr >= 40 else "faint" if self.psnr >= 30 else "easy to see"


def gallery_steps(run: Run, folder: Path, most_bytes: int) -> list[Step]:
    tiles, originals = defaultdict(list), {}
    images = list(dict.fromkeys(picture.image for picture in run.gallery))
    is_few = (
        len(images) == len(run.gallery) <= 12 and run.kind == "attack"
    )  # each shown once, so there is room
    side = 2 * _PICTURE_SIDE if is_few else _PICTURE_SIDE
    kept = images[: _MOST_TILES * len(images) // max(1, len(run.gallery))][:30]
    room = most_bytes // (3 * min(len(run.gallery), _MOST_TILES) + 3)
    for picture, original, attacked in read_gallery(folder, run):
        if picture.image not in kept:
            continue
        record, (change, gain) = run.images[picture.image], difference(original, attacked)
        if picture.image not in originals:
            originals[picture.image] = data_url(original, side, room)
        psnr, ssim = visibility(original, attacked)
        tile = Tile(
            picture,
            record,
            original=originals[picture.image],
            attacked=data_url(attacked, side, room),
            change=data_url(change, side * 3 // 4, room, smooth=False),
            gain=gain,
            psnr=psnr,
            ssim=ssim,
        )
        tiles[picture.eps].append(tile)
    return [Step(eps, tiles[eps]) for eps in sorted(tiles)]
