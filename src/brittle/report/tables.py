"""Tables of text, for the terminal, the page and the CSV file."""

import csv
import io
import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from brittle.errors import listing
from brittle.names import spreadsheet_text
from brittle.report import story
from brittle.report.story import Share
from brittle.runs.compare import Comparison
from brittle.runs.curves import Tally, telling_budget
from brittle.runs.queries import marks_up_to, telling_budgets
from brittle.runs.schema import ImageRecord, Point, Run, Series

_CSV_COLUMNS = (
    "image label predicted confidence target distance became its_confidence file file_distance"
)


@dataclass(frozen=True)
class TextTable:
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class ClassResult:
    name: str
    clean: Share
    attacked: Share
    distance: str  # the median
    mistaken_for: str


def curve_table(run: Run) -> TextTable:
    targeted = run.settings.target is not None
    lead = story.hit_rate if targeted else story.accuracy
    others = run.series if len(run.series) > 1 else []
    main = ["Hits", "Hit rate"] if targeted else ["Right", "Accuracy"]
    if run.settings.change and not targeted:
        main[1] = "Accuracy by chance" if run.settings.is_by_chance else "Worst case"
    headings = [story.axis_name(run), *main, "95% interval"]
    names = [series.attack for series in others]
    names += [control_name(run, run.control)] if run.control else []
    headings += [f"Hit rate: {name}" for name in names] + ["Accuracy"] if targeted else names
    rows = []
    for point in from_zero(run, run.curve):
        share = lead(run, point)
        row = [run.wording.long(point.eps), share.fraction, share.percent, share.span]
        for series in filter(None, [*others, run.control]):
            measure = story.control_share if series is run.control else lead
            same = (other for other in series.curve if other.eps == point.eps)
            row += [measure(run, other).percent for other in same] or [""]
        rows.append([*row, story.accuracy(run, point).percent] if targeted else row)
    return TextTable(headings, rows)


def from_zero(run: Run, curve: list[Point]) -> list[Point]:
    """With the clean accuracy first, also where ε = 0 was not asked for."""
    return curve if curve[0].eps == 0 else [*Tally.of(run).curve([0.0]), *curve]


def control_name(run: Run, control: Series) -> str:
    count = control.curve[0].total
    return control.attack + (f" (from {count} images)" if count < len(run.images) else "")


def sizes_table(run: Run) -> TextTable | None:
    """Equal ε is not an equal change, so a pointwise run says how far each attack went."""
    measured = [series for series in run.series if series.sizes]
    pairs = (pair for s in measured for pair in zip(s.curve, s.sizes or [], strict=True))
    if run.settings.change or all(
        math.isclose(point.eps, size, rel_tol=0.01) for point, size in pairs
    ):
        return None
    columns = [[f"{size:.3g}" for size in series.sizes or []] for series in measured]
    budgets = [run.wording.long(point.eps) for point in run.curve]
    rows = [list(row) for row in zip(budgets, *columns, strict=True)]
    return TextTable([story.axis_name(run), *(series.attack for series in measured)], rows)


def attacks_table(run: Run) -> TextTable | None:
    """What each of several attacks cost, and what it achieved that no other did."""
    if len(run.series) < 2 or run.settings.eps == [0]:
        return None
    worst, eps = Tally.of(run), telling_budget(run)
    tallies = [Tally(run.images, run.settings, i) for i in range(len(run.series))]
    met = [tally.met(eps) for tally in tallies]
    rows = []
    for number, series in enumerate(run.series):
        others = set[int]().union(*(met[i] for i in worst.attacks if i != number))
        alone = sorted(met[number] - others)
        names = listing((run.images[position].name for position in alone), 3)
        passes = "" if series.passes is None else f"{series.passes:,}"
        rows.append([series.attack, passes, f"{len(met[number]):,}", f"{len(alone):,}", names])
    headings = ["Attack", "Passes", f"Fooled at {run.wording.short(eps)}", "By it alone", "Which"]
    return TextTable(headings, rows)


def queries_table(run: Run) -> TextTable | None:
    if not run.settings.queries or not (budgets := telling_budgets(run)):
        return None
    cap = run.settings.queries
    marks = [mark for mark in marks_up_to(cap)[:-1] if mark >= 10 and str(mark).strip("0") in "13"]
    rows = [
        [f"{mark:,}", *(story.success_by(run, eps, mark).percent for eps in budgets)]
        for mark in [*marks, cap]
    ]
    return TextTable(["Queries", *(f"within {run.wording.long(eps)}" for eps in budgets)], rows)


def comparison_table(compared: Comparison) -> TextTable:
    reference, rows = compared.runs[0], []
    is_pair = len(compared.runs) == 2  # whose names can then head the columns
    for d in compared.differences:
        row = [reference.wording.long(d.eps)] + ([] if is_pair else [d.run])
        row += [Share(count, d.total).percent for count in (d.before, d.after)]
        low, high = (100 * end for end in d.interval)
        row += [f"{100 * d.change:+.1f}", f"{low:+.1f} to {high:+.1f}"]
        rows.append([*row, str(d.gained), str(d.lost)])
    runs = compared.names if is_pair else ["Run", compared.names[0], "This run"]
    change = ["Points", "95% interval", "Gained", "Lost"]
    return TextTable([story.axis_name(reference), *runs, *change], rows)


def by_class(run: Run, eps: float) -> list[ClassResult]:
    """The weakest first."""
    tally, groups = Tally.of(run), defaultdict(list)
    for image, stands, error in zip(run.images, tally.correct(eps), tally.errors(eps), strict=True):
        groups[image.label].append((image, stands, error))
    results = []
    for label, members in sorted(groups.items()):
        images, attacked, errors = zip(*members, strict=True)
        common = Counter(error for error in errors if error is not None).most_common(2)
        middle = Tally(images, run.settings).summary().median_distance
        result = ClassResult(
            run.class_name(label),
            Share(sum(image.is_right for image in images), len(members)),
            Share(sum(attacked), len(members)),
            "–" if middle is None else run.wording.plain(middle),
            ", ".join(f"{run.class_name(error)} ({count})" for error, count in common),
        )
        fragility = middle if run.summary and middle else math.inf
        rank = result.attacked.value, fragility, -len(members), result.clean.value
        results.append((rank, result))
    return [result for _, result in sorted(results, key=lambda pair: pair[0])]


def error_destinations(run: Run, eps: float) -> list[tuple[str, Share]]:
    """The classes that the attack's own errors land on, the commonest first."""
    errors = Tally.of(run).destinations(eps)
    return [(run.class_name(c), Share(n, errors.total())) for c, n in errors.most_common(8)]


def records_csv(run: Run) -> str:
    tally = Tally.of(run)
    budgets = [point.eps for point in run.curve] if tally.pointwise else []
    columns = [(tally.correct(eps), tally.errors(eps)) for eps in budgets]

    def name(index: int | None) -> str:
        return "" if index is None else answer(index)

    def answer(index: int | None) -> str:
        return spreadsheet_text(run.class_name(index))

    def sure(confidence: float | None) -> float | None:
        return None if run.model.gives_labels else confidence

    writer = csv.writer(buffer := io.StringIO())
    headings = [*_CSV_COLUMNS.split(), *(f"at {run.wording.short(e)}" for e in budgets)]
    several = run.series if len(run.series) > 1 else []
    each = [Tally(run.images, run.settings, i) for i in range(len(several))]
    headings += ["queries"] if run.settings.queries else []
    headings += [f"{column}: {s.attack}" for s in several for column in ("distance", "became")]

    def by_attack(own: Tally, image: ImageRecord) -> list[object]:
        example = own.closest(image)
        return [own.distance(image), name(example.predicted if example else None)]

    writer.writerow(headings)
    for position, image in enumerate(run.images):
        example, file = tally.closest(image), image.file
        answers = (image.label if right[position] else wrong[position] for right, wrong in columns)
        became = [name(example.predicted), sure(example.confidence)] if example else ["", ""]
        if math.isnan(distance := tally.distance(image)):
            became[0] = answer(None)
        writer.writerow(
            [
                spreadsheet_text(image.name),
                name(image.label),
                answer(image.predicted),
                sure(image.confidence),
                name(image.target),
                distance,
                *became,
                *([spreadsheet_text(file.path), file.distance] if file else ["", ""]),
                *map(answer, answers),
                *([image.queries] if run.settings.queries else []),
                *(cell for own in each for cell in by_attack(own, image)),
            ]
        )
    return "\ufeff" + buffer.getvalue()  # the mark tells a spreadsheet that this is UTF-8
