"""The curves. Figures are made without pyplot, so the user's own plots are left alone."""

import io
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from brittle.errors import BrittleError
from brittle.files import PathLike, write_whole
from brittle.report import story
from brittle.report.fonts import families_for
from brittle.report.tables import control_name, from_zero
from brittle.runs.compare import Comparison
from brittle.runs.curves import BY_CHANCE, Tally
from brittle.runs.queries import marks_up_to, telling_budgets
from brittle.runs.schema import Point, Run

INK, MUTED = "#1c2430", "#6b7480"
COLOURS = ("#0b62a4", "#d1610a", "#14866d", "#a8478f", "#8a7100", "#4aa3d8")
_MARKERS = "osD^vP"
_CONTROL = {"color": MUTED, "marker": "x", "linestyle": "--"}
_STYLE: Any = {
    "font.size": 10.5,
    "text.color": INK,
    "text.parse_math": False,  # a class name may hold dollar signs
    "axes.edgecolor": "#c9ced6",
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "grid.color": "#e7eaee",
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser then draws any script that it has a font for
    "svg.hashsalt": "brittle",
    "font.sans-serif": ["DejaVu Sans", "Arial", "sans-serif"],
}
_WIDE, _NARROW = (8.0, 4.3), (4.2, 4.6)
_LETTERS_ACROSS = {False: 68, True: 30}  # of an axis, by whether the figure is narrow


class Drawing(Figure):
    """Shows itself in a notebook even if pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        return encoded(self, "png")


@contextmanager
def styled(texts: Iterable[str] = ()) -> Iterator[None]:
    """With fonts for these texts of the user's."""
    families = {"font.family": ["sans-serif", *families_for(texts)[1:]]}
    with mpl.rc_context(_STYLE | families), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def encoded(figure: Figure, ending: str) -> bytes:
    buffer = io.BytesIO()
    blank = dict.fromkeys(["Date", "Creator", "Format", "Type"]) if ending == "svg" else None
    with styled():
        figure.savefig(buffer, format=ending, dpi=130, metadata=blank)
    return buffer.getvalue()


def saved(figure: Figure, path: PathLike | None) -> Figure:
    if path is not None:
        ending = Path(path).suffix.lower().removeprefix(".")
        if ending not in ("png", "svg", "pdf"):
            raise BrittleError(f"Cannot save a figure as {path}. End it in .png, .svg or .pdf.")
        write_whole(Path(path), encoded(figure, ending))
    return figure


def curve_figure(run: Run, narrow: bool = False) -> Figure:
    targeted = run.settings.target is not None
    with styled():
        axes = _axes(narrow, "Reached the target" if targeted else "Accuracy")
        draw = partial(_line, axes, run, story.hit_rate if targeted else story.accuracy)
        if len(run.series) == 1:
            draw(_points(run), _main_name(run), _look(0))
        else:
            draw(_points(run), "worst case", _look(0) | {"color": INK})
            for number, info in enumerate(run.settings.attacks):
                label = info.label + ("" if info.bounded else " (ε is its step size)")
                draw(_points(run, number), label, _look(number), band=False)
        if run.control:
            name = control_name(run, run.control)
            _line(axes, run, story.control_share, run.control.curve, name, _CONTROL, band=False)
        return _finished(axes, run, [point.eps for point in run.curve], narrow)


def _main_name(run: Run) -> str:
    if not run.settings.change:
        return run.series[0].attack
    return BY_CHANCE if run.settings.is_by_chance else "worst case up to ε"


def queries_figure(run: Run, narrow: bool = False) -> Figure:
    assert run.settings.queries
    marks = marks_up_to(run.settings.queries)
    with styled():
        axes = _axes(narrow, "Reached the target" if run.settings.target else "Fooled")
        for number, eps in enumerate(telling_budgets(run)):
            shares = [story.success_by(run, eps, mark).value for mark in marks]
            label = f"within {run.wording.long(eps)}"
            axes.plot(marks, shares, label=label, markersize=4, linewidth=2, **_look(number))
        axes.set(xscale="log", xlabel="Queries for each image, log scale")
        ticks = [10**power for power in range(len(str(marks[-1] // 2)))] + marks[-1:]
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        return _with_legend(axes, 1 if narrow else 3)


def comparison_figure(compared: Comparison, narrow: bool = False) -> Figure:
    with styled(compared.names):
        axes = _axes(narrow, "Accuracy")
        for number, (name, run) in enumerate(zip(compared.names, compared.runs, strict=True)):
            points = _points(run, up_to=compared.budgets[-1])
            _line(axes, run, story.accuracy, points, name, _look(number))
        return _finished(axes, compared.runs[0], compared.budgets, narrow)


def _look(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % 6], "marker": _MARKERS[number % 6]}


def _axes(narrow: bool, measure: str) -> Axes:
    axes = Drawing(_NARROW if narrow else _WIDE, layout="constrained").subplots()
    axes.set(ylim=(-0.02, 1.02), ylabel=measure)
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.grid(True)
    return axes


def _points(run: Run, attack: int | None = None, up_to: float = 0.0) -> list[Point]:
    """A run without budgets knows its whole curve, so that is drawn densely."""
    if run.settings.eps is not None:
        return from_zero(run, run.curve if attack is None else run.series[attack].curve)
    budgets = np.linspace(0, max(up_to, run.curve[-1].eps), 240).tolist()
    return Tally(run.images, run.settings, attack).curve(budgets)


def _line(
    axes: Axes,
    run: Run,
    measure: Callable[[Run, Point], story.Share],
    points: Sequence[Point],
    label: str,
    look: dict[str, Any],
    band: bool = True,
) -> None:
    budgets, shares = [point.eps for point in points], [measure(run, point) for point in points]
    look = look | {"markersize": 5, "linewidth": 2.2 if band else 1.3}
    if len(points) > 30:
        look["marker"] = ""
    label = label[:40].lstrip("_")  # Matplotlib hides labels that begin with an underscore
    axes.plot(budgets, [share.value for share in shares], label=label, **look)
    low, high = zip(*(share.interval for share in shares), strict=True)
    if band and len(points) > 1:
        axes.fill_between(budgets, low, high, color=look["color"], alpha=0.13, linewidth=0)
    elif band:
        axes.vlines(budgets, low, high, color=look["color"], alpha=0.4, linewidth=4)


def _finished(axes: Axes, run: Run, budgets: Sequence[float], narrow: bool) -> Figure:
    positive = [eps for eps in budgets if eps > 0] or [1.0]
    steps = np.diff([0, *positive])
    # Uneven budgets go on a log scale, or the small ones, where it all happens, would merge.
    is_log = bool(steps.max() > 5 * steps.min() and positive[-1] > 10 * positive[0])
    if is_log:
        axes.set_xscale("symlog", linthresh=positive[0], linscale=0.35)
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(-0.03 * positive[0 if is_log else -1], positive[-1] * (1.12 if is_log else 1.03))
    labels = {eps: run.wording.long(eps).replace(" (", "\n").rstrip(")") for eps in [0, *positive]}
    ticks = _spaced(axes, labels, _LETTERS_ACROSS[narrow])
    axes.set_xticks(ticks, [labels[eps] for eps in ticks])
    axes.set_xlabel(story.axis_name(run) + (", log scale" if is_log else ""))
    return _with_legend(axes, 2 if narrow else 4)


def _with_legend(axes: Axes, columns: int) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure
    figure.legend(loc="outside upper center", ncols=columns)
    return figure


def _spaced(axes: Axes, labels: Mapping[float, str], letters_across: int) -> list[float]:
    """The ticks that leave room for each other's labels; if they are even, every n-th."""
    ticks = list(labels)
    places = axes.xaxis.get_transform().transform(np.array(ticks, float)).ravel()
    widest = max(len(line) for label in labels.values() for line in label.splitlines())
    kept, last = [], -math.inf
    for tick, place in zip(ticks, places, strict=True):
        if place - last >= np.ptp(places) * (widest + 1.5) / letters_across:
            kept.append(tick)
            last = place
    return kept
