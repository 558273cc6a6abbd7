"""Three-panel pictures: original, attacked, and the difference."""

import math
import textwrap
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from brittle.errors import BrittleError
from brittle.report import story
from brittle.report.figures import Drawing, saved, styled
from brittle.report.fonts import NO_FONT, drawable
from brittle.report.pictures import difference
from brittle.runs.schema import Run
from brittle.runs.store import Pixels, Shown, as_picture

FOOLED, HELD = "#15803d", "#dc2626"
_GAIN = 10


class _Names:
    """Class names as this machine can draw them."""

    def __init__(self, run: Run, classes: Iterable[int | None]) -> None:
        own = {index: run.class_name(index) for index in classes}
        self.shown = {index: drawable(name, f"class {index}") for index, name in own.items()}
        self._are_own = self.shown == own

    def explain(self, figure: Figure) -> None:
        if not self._are_own:
            figure.supxlabel(NO_FONT, fontsize=8, wrap=True)


def gallery_panels(run: Run, gallery: Iterable[Shown], eps: float) -> Figure:
    shown = [item for item in gallery if math.isclose(item.picture.eps, eps, rel_tol=1e-6)]
    if not shown:
        raise BrittleError(
            f"There are no pictures at ε = {eps:g}. Use one of the run's budgets, on data of "
            "which the model gets some right."
        )
    classes = [(run.images[item.image].label, item.predicted) for item, _, _ in shown]
    names = _Names(run, [index for pair in classes for index in pair])
    with styled(names.shown.values()):
        figure = Drawing((0.5 + 1.45 * len(shown), 5.3), layout="constrained")
        cells = figure.subplots(3, len(shown), squeeze=False)
        for (top, middle, bottom), (item, original, attacked) in zip(cells.T, shown, strict=True):
            before = names.shown[run.images[item.image].label]
            mark, frame = ("✓", FOOLED) if item.success else ("✗", HELD)
            after = f"{mark} {before} → {names.shown[item.predicted]}"
            _show(top, original, textwrap.shorten(before, 18, placeholder="…") or before[:17])
            _show(middle, attacked, textwrap.fill(after[:44], 18), frame)
            _show(bottom, difference(original, attacked, _GAIN)[0], "", smooth=False)
        row_names = "Original", "Attacked", f"Difference × {_GAIN}"
        for axes, name in zip(cells[:, 0], row_names, strict=True):
            axes.set_ylabel(name)
        attacks = ", ".join(attack.label for attack in run.settings.attacks)
        figure.suptitle(f"{attacks}, ε = {run.wording.short(eps)}", fontweight="bold")
        names.explain(figure)
    return figure


def write_photo_panels(folder: Path, run: Run, shown: Shown) -> None:
    picture, original, attacked = shown
    record = run.images[picture.image]
    file = record.file
    assert file
    change, gain = difference(original, attacked)
    names = _Names(run, [record.label, file.predicted])
    classes, size = names.shown, run.wording.long(file.distance)
    titles = [
        f"Original\n{classes[record.label][:36]}{story.sure(run, record.confidence)}",
        f"Attacked\n{classes[file.predicted][:36]}{story.sure(run, file.confidence)}",
        f"Difference × {gain:.0f}\n{run.wording.title} distance {size}",
    ]
    with styled(classes.values()):
        aspect = min(2.0, original.shape[0] / original.shape[1])
        figure = Drawing((10.5, 0.65 + 3.4 * aspect), layout="constrained")
        panels = zip(figure.subplots(1, 3), (original, attacked, change), titles, strict=True)
        for axes, pixels, title in panels:
            _show(axes, pixels, title, smooth=pixels is not change, font_size=12)
        names.explain(figure)
    saved(figure, folder / "panels" / file.path)


def _show(
    axes: Axes,
    pixels: Pixels,
    title: str,
    frame: str | None = None,
    smooth: bool = True,
    font_size: float = 9,
) -> None:
    picture = np.asarray(as_picture(pixels, 512, smooth))
    method = "antialiased" if smooth else "nearest"
    axes.imshow(picture, cmap="gray", vmin=0, vmax=255, interpolation=method)
    axes.set_title(title, fontsize=font_size)
    axes.set(xticks=[], yticks=[])
    for spine in axes.spines.values():
        spine.set(visible=frame is not None, color=frame or "none", linewidth=4)
