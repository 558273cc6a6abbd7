"""Pass or fail for CI. A pass needs the whole 95% interval on the right side."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from brittle.budgets import format_budget, parse_budget, parse_share
from brittle.errors import BrittleError
from brittle.results.compare import Comparison, Difference, was_measured
from brittle.results.curves import Tally
from brittle.results.intervals import interval, paired_interval
from brittle.results.schema import Run

Status = Literal["pass", "fail", "undecided"]
_MOST_IMAGES = 10_000_000
_REQUIREMENT = re.compile(r"(?:at least|>=|≥)?\s*([0-9.]+\s*%?)\s*(?:@|at)\s*(\S+)", re.IGNORECASE)


@dataclass(frozen=True)
class Verdict:
    status: Status
    message: str

    def __bool__(self) -> bool:
        return self.status == "pass"


@dataclass(frozen=True)
class Requirement:
    accuracy: float
    eps: float


def parse_requirement(text: str) -> Requirement:
    """From '40%@2/255' or 'at least 40% at 2/255'."""
    match = _REQUIREMENT.fullmatch(text.strip())
    if match:
        accuracy = parse_share(match[1])
        if accuracy < 1:
            return Requirement(accuracy, parse_budget(match[2]))
    raise BrittleError(
        f"Cannot use the requirement {text!r}. Write an accuracy under 100% and a budget, "
        "as in '40%@2/255'."
    )


def check_requirement(run: Run, requirement: Requirement) -> Verdict:
    _require_sound([run])
    budget, needed = format_budget(requirement.eps, run.settings.norm), requirement.accuracy
    if not was_measured(run, requirement.eps):
        raise BrittleError(f"The run was not attacked at {budget}. Add that budget to --eps.")
    correct, total = sum(Tally.of(run).correct(requirement.eps)), len(run.images)
    share, (low, high) = correct / total, interval(correct, total)
    return _decide(
        f"{share:.1%} ({low:.1%} to {high:.1%}) at {budget}, against at least {needed * 100:g}%",
        lambda count: interval(share * count, count),
        needed,
        total,
    )


def check_no_regression(comparison: Comparison, tolerance: float = 0.0) -> list[Verdict]:
    """One verdict per later run and budget; `tolerance` is the loss of accuracy that is allowed."""
    if not 0 <= tolerance < 1:
        raise BrittleError("The tolerance is a loss of accuracy, from 0% to under 100%.")
    _require_sound(comparison.runs)
    norm = comparison.runs[0].settings.norm
    return [_check_difference(d, norm, tolerance) for d in comparison.differences]


def _check_difference(d: Difference, norm: str, tolerance: float) -> Verdict:
    low, high = (100 * end for end in d.interval)
    text = (
        f"{d.run} at {format_budget(d.eps, norm)}: {100 * d.change:+.1f} points "
        f"({low:+.1f} to {high:+.1f})"
    )
    if d.lost == 0:
        return Verdict("pass", f"{text}, and no image got worse.")
    return _decide(
        f"{text}, against a loss of at most {100 * tolerance:g}",
        lambda count: paired_interval(d.gained * count / d.total, d.lost * count / d.total, count),
        -tolerance,
        d.total,
    )


def _decide(
    text: str, interval_at: Callable[[int], tuple[float, float]], bar: float, total: int
) -> Verdict:
    def status(count: int) -> Status:
        low, high = interval_at(count)
        return "pass" if low >= bar else "fail" if high < bar else "undecided"

    if status(total) != "undecided":
        return Verdict(status(total), f"{text}.")
    count = total
    while count < _MOST_IMAGES and status(count) == "undecided":
        count += 1 + count // 20
    remedy = (
        f"at this rate, about {int(float(f'{count:.2g}')):,} would show a {status(count)}"
        if count < _MOST_IMAGES
        else "the result is so close to the bar that no number would do, so move the bar"
    )
    return Verdict("undecided", f"{text}. {total:,} images are too few to tell; {remedy}.")


def _require_sound(runs: Sequence[Run]) -> None:
    for run in runs:
        for finding in run.findings:
            if finding.blocks_gate:
                raise BrittleError(f"The run of {run.model.name} cannot pass a gate. {finding}")
