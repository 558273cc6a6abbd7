"""A check's page, and that of a comparison of checks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from brittle.names import counted
from brittle.report import answer, titles, yardsticks
from brittle.report.check import words
from brittle.report.check.decision import decide
from brittle.report.check.terminal import comparison_table
from brittle.report.finder import finder
from brittle.report.gallery import Tile, gallery_steps
from brittle.report.page import renamed, render
from brittle.runs.check.card import FAILS, ROWS, WEAKENS, Check, Line
from brittle.runs.check.compare import CheckComparison, Pairing
from brittle.runs.curves import at_most
from brittle.runs.schema import Verdict

_BYTES_FOR_A_ROW = 240_000


def render_check(check: Check, folder: Path) -> str:
    steps = {
        name: gallery_steps(run, folder / ROWS / name, _BYTES_FOR_A_ROW)
        for name, run in check.runs.items()
    }

    def tile(line: Line) -> Tile | None:
        same = (s for s in steps[line.row.name] if s.eps <= at_most(line.eps) <= 1.01 * s.eps)
        return next((step.tiles[0] for step in same), None)

    tried = sum(line.row.group == "everyday" for line in check.lines.values())
    fragile = {
        position: f"lost under {count} of {counted(tried, 'everyday test')}"
        for position, count in check.failures().most_common()
    }
    ranking = "Those that were lost under the most everyday changes come first."
    return render(
        "check.html",
        check=check,
        run=check.clean,
        decision=decide(check),
        words=words,
        who=answer.who,
        yardsticks=yardsticks,
        tile=tile,
        finder=finder(check.clean, folder, fragile, ranking),
        weakens=WEAKENS,
        fails=FAILS,
    )


def render_comparison(compared: CheckComparison, verdicts: Sequence[Verdict]) -> str:
    names = titles.distinct(compared.names)
    pairings = [Pairing(line, renamed(each, names)) for line, each in compared.pairings]
    compared = replace(compared, names=names, pairings=pairings)
    return render(
        "comparison.html",
        names=names,
        runs=[check.clean for check in compared.checks],
        commands=[check.card.command for check in compared.checks],
        conclusions=words.conclusions(compared),
        notes=compared.notes,
        verdicts=verdicts,
        content=comparison_table(compared),
        plot=None,
    )
