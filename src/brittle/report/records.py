"""The per-image records as CSV."""

import csv
import io
import math

from brittle.names import spreadsheet_text
from brittle.runs.curves import Tally
from brittle.runs.schema import Run

_COLUMNS = (
    "image label predicted confidence target distance became its_confidence file file_distance"
)


def records_csv(run: Run) -> str:
    tally = Tally.of(run)
    budgets = [point.eps for point in run.curve] if tally.pointwise else []
    columns = [(tally.correct(eps), tally.errors(eps)) for eps in budgets]

    def name(index: int | None) -> str:
        return "" if index is None else answer(index)

    def answer(index: int | None) -> str:
        return spreadsheet_text(run.class_name(index))

    writer = csv.writer(buffer := io.StringIO())
    writer.writerow([*_COLUMNS.split(), *(f"at {run.wording.short(e)}" for e in budgets)])
    for position, image in enumerate(run.images):
        example, file = tally.closest(image), image.file
        answers = (image.label if right[position] else wrong[position] for right, wrong in columns)
        became = [name(example.predicted), example.confidence] if example else ["", ""]
        if math.isnan(distance := tally.distance(image)):
            became[0] = answer(None)
        writer.writerow(
            [
                spreadsheet_text(image.name),
                name(image.label),
                answer(image.predicted),
                image.confidence,
                name(image.target),
                distance,
                *became,
                *([spreadsheet_text(file.path), file.distance] if file else ["", ""]),
                *map(answer, answers),
            ]
        )
    return "\ufeff" + buffer.getvalue()  # the mark tells a spreadsheet that this is UTF-8
