"""What a check says, line by line."""

from collections.abc import Sequence

from brittle.names import counted
from brittle.report import answer
from brittle.report.conclusion import conclude
from brittle.report.story import Share
from brittle.runs.check.card import UNCHANGED, Check, Line, Row
from brittle.runs.check.compare import CheckComparison
from brittle.runs.schema import Finding
from brittle.runs.trust import doubts

RATINGS = {"holds": "Holds", "weakens": "Weakens", "fails": "Fails", "unclear": "Too few to tell"}


def accuracy(line: Line) -> Share:
    return Share(line.correct, line.total)


def strength(line: Line) -> str:
    return line.run.wording.plain(line.eps) if line.eps else ""


def rating(line: Line) -> str:
    """Where the model was only asked, to hold shows little."""
    if line.row.name == UNCHANGED:
        return ""
    is_asked = line.run.settings.queries and line.rating == "holds"
    return "Not fooled yet" if is_asked else RATINGS[line.rating]


def lost(line: Line) -> str:
    return f"lost {line.lost:,} of {line.right_before:,}"


def telling(lines: Sequence[Line]) -> Line:
    """Of a row's lines, the one to speak of: the mildest if that fails already, or the last."""
    return lines[0] if lines[0].rating == "fails" else lines[-1]


def sentence(line: Line) -> str:
    fooled = answer.how_many(line.run, line.lost, line.right_before)
    return f"{fooled} fooled by {answer.change_of(line.run, line.eps)}."


def about_guide(line: Line) -> str:
    return " ".join(note for note in line.run.notes if note.startswith("The search"))


def row_line(check: Check, row: Row) -> str:
    """For a terminal, as soon as the row is done."""
    lines = check.lines_of(row)
    shares = (f"{accuracy(x).percent} at {strength(x)}".removesuffix(" at ") for x in lines)
    return f"{row.title}: {', '.join(shares)} ({counted(lines[0].total, 'image')})"


def findings(check: Check) -> list[Finding]:
    """Each kind once. That a row only asks the model is the point of that row."""
    found = {doubt.code: doubt for doubt in doubts(check.clean) if doubt.code != "unfinished"}
    for name, run in check.runs.items():
        for finding in run.findings:
            if finding.code != "queries":
                found.setdefault(
                    finding.code, finding if name == UNCHANGED else finding.about(name)
                )
    return list(found.values())


def stopped_line(check: Check) -> str | None:
    if not check.unfinished:
        return None
    waiting = sum(row.name not in check.runs for row in check.unfinished)
    cut = len(check.unfinished) - waiting
    parts = [
        f"{counted(cut, 'row')} stopped at a fair sample" if cut else "",
        f"{counted(waiting, 'row')} did not begin" if waiting else "",
    ]
    return (
        f"This check is unfinished: {' and '.join(filter(None, parts))}. Run the same command "
        "again to go on; with no --time, it finishes."
    )


def title(line: Line) -> str:
    return f"{line.row.title}, {strength(line)}".removesuffix(", ")


def conclusions(compared: CheckComparison) -> list[str]:
    places = [
        (f"on {line.name}" if line.eps else "on unchanged images", difference)
        for line, comparison in compared.pairings
        for difference in comparison.differences
    ]
    return conclude(compared.names, places)
