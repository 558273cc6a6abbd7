"""A check as text."""

from rich.console import Group

from brittle.names import counted
from brittle.report.check import words
from brittle.report.check.decision import decide
from brittle.report.story import Share
from brittle.report.tables import TextTable
from brittle.report.terminal import next_steps, remarks, table, text
from brittle.runs.check.card import Check
from brittle.runs.check.compare import CheckComparison


def summary(check: Check, subject: list[str] | None = None) -> Group:
    run, decision = check.clean, decide(check, subject)
    rows = []
    for line in check.lines.values():
        share = words.accuracy(line)
        cells = words.strength(line), share.fraction, share.percent, share.span
        rows.append([line.name, *cells, words.rating(line)])
    headings = ["Row", "Setting", "Right", "Accuracy", "95% interval", ""]
    left_out = (f"Left out: {r.name}. {r.left_out}" for r in check.card.rows if r.left_out)
    return Group(
        text(
            f"{run.model.name} on {counted(len(run.images), 'image')} from {run.data.name}", "bold"
        ),
        table(TextTable(headings, rows)),
        *map(text, [*left_out, *run.notes]),
        *remarks([f"{finding} [{finding.code}]" for finding in words.findings(check)]),
        *(text(line, "bold yellow") for line in [words.stopped_line(check)] if line),
        text(f"Fit to ship? {decision.verdict}.", "bold"),
        *map(text, [decision.everyday, decision.attackers]),
        *next_steps(decision.steps),
    )


def comparison(compared: CheckComparison) -> Group:
    return Group(
        text(f"Accuracy against {compared.names[0]}, on the same images", "bold"),
        table(comparison_table(compared)),
        *remarks(compared.notes),
        *(text(sentence, "bold") for sentence in words.conclusions(compared)),
    )


def comparison_table(compared: CheckComparison) -> TextTable:
    rows = []
    for line, pairing in compared.pairings:
        first = pairing.differences[0]
        row = [line.name, words.strength(line), Share(first.before, first.total).percent]
        for d in pairing.differences:
            low, high = (100 * end for end in d.interval)
            mark = "▲ " if low > 0 else "▼ " if high < 0 else ""
            change = f"{mark}{100 * d.change:+.1f} ({low:+.1f} to {high:+.1f})"
            row += [Share(d.after, d.total).percent, change]
        rows.append(row)
    later = [heading for name in compared.names[1:] for heading in (name, "Points")]
    return TextTable(["Row", "Setting", compared.names[0], *later], rows)
