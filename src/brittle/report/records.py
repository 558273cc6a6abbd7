"""The per-image records as CSV."""

import csv
import io

from brittle.names import spreadsheet_text
from brittle.report import story
from brittle.results.curves import Tally
from brittle.results.schema import Run

_COLUMNS = (
    "image label predicted confidence target distance became its_confidence file file_distance"
)


def records_csv(run: Run) -> str:
    tally = Tally.of(run)
    budgets = [point.eps for point in run.curve] if tally.pointwise else []
    wrong_at = [tally.errors(eps) for eps in budgets]

    def name(index: int | None) -> str:
        return "" if index is None else spreadsheet_text(run.model.classes[index])

    writer = csv.writer(buffer := io.StringIO())
    writer.writerow([*_COLUMNS.split(), *(f"at {story.short_budget(run, e)}" for e in budgets)])
    for position, image in enumerate(run.images):
        example, file = tally.closest(image), image.file
        errors = (column[position] for column in wrong_at)
        writer.writerow(
            [
                spreadsheet_text(image.name),
                name(image.label),
                name(image.predicted),
                image.confidence,
                name(image.target),
                "" if run.kind == "patch" else tally.distance(image),
                *([name(example.predicted), example.confidence] if example else ["", ""]),
                *([spreadsheet_text(file.path), file.distance] if file else ["", ""]),
                *(name(image.predicted if error is None else error) for error in errors),
            ]
        )
    return "\ufeff" + buffer.getvalue()  # the mark tells a spreadsheet that this is UTF-8
