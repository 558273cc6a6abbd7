"""Results as tables for a terminal. Users' names are never read as markup."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from brittle.names import counted, printable
from brittle.report import story
from brittle.report.advice import Step
from brittle.report.answer import answer
from brittle.report.conclusion import conclusions
from brittle.report.tables import (
    TextTable,
    attacks_table,
    comparison_table,
    curve_table,
    sizes_table,
)
from brittle.runs.compare import Comparison
from brittle.runs.schema import Run


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def table(content: TextTable) -> Table:
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for number, heading in enumerate(content.headings):
        result.add_column(text(heading), justify="right" if number else "left", overflow="fold")
    for row in content.rows:
        result.add_row(*map(text, row))
    return result


def summary(run: Run) -> Group:
    body = _photographs(run) if run.kind == "attack" else _curve(run)
    return Group(*body, *remarks([f"{finding} [{finding.code}]" for finding in run.findings]))


def comparison(compared: Comparison) -> Group:
    title = text(f"Accuracy against {compared.names[0]}, on the same images", "bold")
    sentences = (text(sentence, "bold") for sentence in conclusions(compared))
    return Group(title, table(comparison_table(compared)), *remarks(compared.notes), *sentences)


def as_text(renderable: RenderableType, width: int = 100) -> str:
    console = Console(width=width, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(renderable, crop=False)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _photographs(run: Run) -> Iterator[Text]:
    for position, image in enumerate(run.images):
        yield text(f"{image.name}: {story.photo_line(run, position)}")
    yield from map(text, filter(None, [story.queries_line(run), *run.notes]))


def _curve(run: Run) -> Iterator[RenderableType]:
    images = counted(len(run.images) // run.repeats, "image")
    yield text(f"{run.model.name} on {images} from {run.data.name}", "bold")
    yield text(story.threat_line(run))
    yield table(curve_table(run))
    if attacks := attacks_table(run):
        yield table(attacks)
    if sizes := sizes_table(run):
        yield text("Median distance reached", "bold")
        yield table(sizes)
    if run.summary and run.summary.median_distance is not None:
        area = "" if run.summary.area is None else f" Area under the curve: {run.summary.area:.4g}."
        yield text(f"Median distance: {run.wording.long(run.summary.median_distance)}.{area}")
    lines = story.audit_line(run), story.queries_line(run), story.files_line(run)
    for line in filter(None, [*lines, *run.notes]):
        yield text(line)
    yield text(story.units(run), "dim")
    said = answer(run)
    yield text(said.loss, "bold")
    yield from map(text, said.details)
    if stopped := story.stopped_line(run):
        yield text(stopped, "bold yellow")


def next_steps(steps: Sequence[Step]) -> Iterator[Text]:
    for why, command in steps:
        if why:
            yield text(why)
        if command:  # on one line however long, so that it can be copied
            yield Text(f"  {printable(command)}", "cyan", no_wrap=True, overflow="ignore")


def remarks(findings: Sequence[str]) -> Iterator[Text]:
    for finding in findings:
        yield Text.assemble(("Finding: ", "bold yellow"), printable(finding))
