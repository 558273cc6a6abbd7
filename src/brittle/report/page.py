"""The HTML report: one file, which needs no network."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from brittle.report import story, tables
from brittle.report.figures import comparison_figure, curve_figure, encoded, queries_figure
from brittle.report.pictures import data_url, difference, embedded, visibility
from brittle.runs.compare import Comparison
from brittle.runs.curves import Tally
from brittle.runs.schema import ImageRecord, Picture, Run, Verdict
from brittle.runs.store import PATCH, read_gallery

_MOST_TILES, _PICTURE_SIDE = 96, 224
_PICTURE_BYTES = 5_500_000  # for all of them, which keeps the page under 10 MB whatever the run
_TEMPLATES = Environment(
    loader=PackageLoader("brittle.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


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


def render_run(run: Run, folder: Path) -> str:
    """Each kind of run has a template. The others replace parts of evaluate.html."""
    tally, steps, patch = Tally.of(run), _steps(run, folder), folder / PATCH
    half = tally.halfway()
    focus = run.curve[-1].eps if half is None else half
    if run.kind == "patch":  # which was made for one size
        focus = float(run.settings.attacks[0].settings["area"])
    shown = min((s for s in steps if s.eps > 0), key=lambda s: abs(s.eps - focus), default=None)
    right = sum(image.is_right for image in run.images)
    return _TEMPLATES.get_template(f"{run.kind}.html").render(
        run=run,
        story=story,
        tables=tables,
        clean=story.Share(right, len(run.images), run.repeats),
        half=half,
        unanswered=_unanswered(tally, half),
        focus=focus,
        at_focus=tally.curve([focus])[0],
        steps=steps,
        shown=shown,
        hero=max(shown.tiles, key=lambda tile: tile.picture.success) if shown else None,
        plot=lambda narrow: _as_svg(curve_figure(run, narrow)),
        queries_plot=lambda narrow: _as_svg(queries_figure(run, narrow)),
        patch=lambda: embedded(patch.read_bytes(), "png") if patch.exists() else None,
        is_small=max(run.model.input_shape[-2:]) <= 96,
    )


def _unanswered(tally: Tally, half: float | None) -> int:
    """How many attacked images ended in NaN, if the usual headline would pass over them."""
    attacked = [image for image in tally.images if image.is_eligible]
    count = sum(any(o.undecided_from is not None for o in i.outcomes) for i in attacked)
    return count if half is None or 4 * count > len(attacked) else 0


def render_comparison(compared: Comparison, verdicts: Sequence[Verdict]) -> str:
    return _TEMPLATES.get_template("comparison.html").render(
        compared=compared,
        verdicts=verdicts,
        story=story,
        content=tables.comparison_table(compared),
        plot=lambda narrow: _as_svg(comparison_figure(compared, narrow)),
    )


def _as_svg(figure: Figure) -> str:
    return embedded(encoded(figure, "svg"), "svg+xml")


def _steps(run: Run, folder: Path) -> list[Step]:
    tiles, originals = defaultdict(list), {}
    images = list(dict.fromkeys(picture.image for picture in run.gallery))
    is_few = len(images) == len(run.gallery) <= 12  # each shown once, so there is room
    side = 2 * _PICTURE_SIDE if is_few else _PICTURE_SIDE
    kept = images[: _MOST_TILES * len(images) // max(1, len(run.gallery))][:30]
    room = _PICTURE_BYTES // (3 * min(len(run.gallery), _MOST_TILES) + 3)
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
