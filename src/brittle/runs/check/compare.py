"""Checks side by side: each row is an ordinary comparison."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from brittle.errors import BrittleError
from brittle.runs.check.card import UNCHANGED, Check, Line
from brittle.runs.check.gate import named
from brittle.runs.compare import Comparison, Difference, compare_runs
from brittle.runs.gate import check_no_regression
from brittle.runs.schema import Verdict

_EXPECTED = {"queries", "nothing-tested"}


class Pairing(NamedTuple):
    line: Line  # of the first check
    comparison: Comparison


@dataclass(frozen=True)
class CheckComparison:
    names: list[str]
    checks: list[Check]
    pairings: list[Pairing]
    notes: list[str]

    @property
    def differences(self) -> dict[str, list[Difference]]:
        """For each line, those of the later checks against the first."""
        return {line.name: comparison.differences for line, comparison in self.pairings}


def compare_checks(names: Sequence[str], checks: Sequence[Check]) -> CheckComparison:
    compare_runs(names, [check.clean for check in checks])  # other images are refused outright
    pairings, notes = list[Pairing](), list[str]()
    for row in checks[0].card.rows:
        pairs = zip(names, checks, strict=True)
        if lacking := [name for name, check in pairs if row.name not in check.runs]:
            if len(lacking) < len(checks):
                notes.append(f"{row.title} is not compared: {lacking[0]} does not have that row.")
            continue
        runs = [check.runs[row.name] for check in checks]
        try:
            found = [
                Pairing(line, compare_runs(names, runs, [line.eps]))
                for line in checks[0].lines_of(row)
            ]
        except BrittleError as error:
            reason = str(error).replace("--limit", "--sample") if row.group == "search" else error
            notes.append(f"{row.title} is not compared: {reason}")
            continue
        pairings += found
        notes += found[0].comparison.notes if row.name == UNCHANGED else []
    return CheckComparison(list(names), list(checks), pairings, notes)


def check_no_row_regresses(
    compared: CheckComparison, allowed: float | str | None, accept: Collection[str]
) -> Iterator[Verdict]:
    """Rows that only show what an outsider can do, or that no model survives, cannot pass.

    So they count only if they fail. A row that could not be compared rules a pass out.
    """
    for line, comparison in compared.pairings:
        for verdict in check_no_regression(comparison, allowed, [*accept, *_EXPECTED]):
            is_telling = not _EXPECTED & set(verdict.accepted) - set(accept)
            if is_telling or verdict.status == "fail":
                yield named(line.name, line.row, verdict)
    paired = {line.row.name for line, _ in compared.pairings}
    wanted = (row.name for check in compared.checks for row in check.card.rows if not row.left_out)
    missing = [name for name in dict.fromkeys(wanted) if name not in paired]
    if missing and "different-attacks" not in accept:
        message = (
            f"Not every row could be compared: {', '.join(missing)}. To gate on the others "
            "knowingly, give --accept different-attacks."
        )
        yield Verdict(status="refused", message=message)
