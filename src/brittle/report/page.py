"""The HTML report: one file, which needs no network."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from brittle.names import counted
from brittle.report import finder, story, tables, titles
from brittle.report.answer import answer
from brittle.report.conclusion import conclusions
from brittle.report.figures import comparison_figure, curve_figure, encoded, queries_figure
from brittle.report.gallery import gallery_steps
from brittle.report.pictures import embedded
from brittle.runs.compare import Comparison
from brittle.runs.curves import telling_budget
from brittle.runs.schema import Run, Verdict
from brittle.runs.store import PATCH

# With the portraits, these keep the page under 10 MB whatever the run.
_PICTURE_BYTES, _FILE_BYTES = 4_000_000, 3_000_000
_TEMPLATES = Environment(
    loader=PackageLoader("brittle.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(story=story, tables=tables, titles=titles, counted=counted)


def render(template: str, **content: Any) -> str:
    return _TEMPLATES.get_template(template).render(content)


def render_run(run: Run, folder: Path) -> str:
    """Each kind of run has a template. The others replace parts of evaluate.html."""
    steps, patch = gallery_steps(run, folder, _PICTURE_BYTES), folder / PATCH
    focus = telling_budget(run)
    shown = min((s for s in steps if s.eps > 0), key=lambda s: abs(s.eps - focus), default=None)
    right = sum(image.is_right for image in run.images)
    return render(
        f"{run.kind}.html",
        run=run,
        answer=answer(run),
        clean=story.Share(right, len(run.images), run.repeats),
        focus=focus,
        steps=steps,
        shown=shown,
        hero=max(shown.tiles, key=lambda tile: tile.picture.success) if shown else None,
        finder=lambda: finder.of_run(run, folder),
        files=_verified_files(run, folder) if run.kind == "attack" else {},
        plot=lambda narrow: _as_svg(curve_figure(run, narrow)),
        queries_plot=lambda narrow: _as_svg(queries_figure(run, narrow)),
        patch=lambda: embedded(patch.read_bytes(), "png") if patch.exists() else None,
    )


def _verified_files(run: Run, folder: Path) -> dict[str, str]:
    """For each saved file its very bytes, while they fit, and then a link to it."""
    links, room = {}, _FILE_BYTES
    for name in (image.file.path for image in run.images if image.file):
        path, links[name] = folder / name, quote(name)
        is_inside = path.resolve().is_relative_to(folder.resolve())  # the run may be a stranger's
        if is_inside and path.is_file() and path.stat().st_size <= room:
            links[name], room = embedded(path.read_bytes(), "png"), room - path.stat().st_size
    return links


def render_comparison(compared: Comparison, verdicts: Sequence[Verdict]) -> str:
    compared = renamed(compared, titles.distinct(compared.names))
    return render(
        "comparison.html",
        names=compared.names,
        runs=compared.runs,
        commands=[run.provenance.command for run in compared.runs],
        conclusions=conclusions(compared),
        notes=compared.notes,
        verdicts=verdicts,
        content=tables.comparison_table(compared),
        plot=lambda narrow: _as_svg(comparison_figure(compared, narrow)),
    )


def renamed(compared: Comparison, names: list[str]) -> Comparison:
    new = dict(zip(compared.names, names, strict=True))
    differences = [replace(d, run=new[d.run]) for d in compared.differences]
    return replace(compared, names=names, differences=differences)


def _as_svg(figure: Figure) -> str:
    return embedded(encoded(figure, "svg"), "svg+xml")
