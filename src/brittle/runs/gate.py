"""Pass or fail for CI. Any run can fail; only a trustworthy one can pass.

A pass needs the whole 95% interval on the right side of the bar, and no doubt left unaccepted.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from brittle.budgets import parse_budget
from brittle.errors import BrittleError
from brittle.runs.compare import Comparison, Difference, attacks_differ, was_measured
from brittle.runs.curves import Tally, at_most
from brittle.runs.intervals import interval, paired_interval
from brittle.runs.schema import Finding, Run, Status, Verdict
from brittle.runs.trust import Names, doubts, parse_accepted, shortfall
from brittle.runs.wording import Wording

# The loss that a comparison has to rule out by default. An unchanged model needs 54 images.
USUAL_TOLERANCE = 0.05
_MOST_IMAGES = 10_000_000
_REQUIREMENT = re.compile(r"(?:at least|>=|≥)?\s*([0-9.]+\s*%?)\s*(?:@|at)\s*(\S+)", re.IGNORECASE)


@dataclass(frozen=True)
class Requirement:
    accuracy: float
    eps: float


@dataclass(frozen=True)
class Gates:
    """What a run is asked to meet, and the findings that may not stop it."""

    requirements: list[Requirement]
    accepted: list[str]

    @classmethod
    def parse(cls, require: str | Iterable[str] | None, accept: Names) -> Gates:
        texts = [require] if isinstance(require, str) else require or []
        return cls([parse_requirement(text) for text in texts], parse_accepted(accept))

    def applied(self, run: Run) -> Run:
        run = run.model_copy(update={"accepted": self.accepted})
        run.gates = [check_requirement(run, wanted) for wanted in self.requirements]
        return run


def parse_requirement(text: str) -> Requirement:
    """From '40%@2/255' or 'at least 40% at 2/255'."""
    accuracy, budget = split_requirement(text, "40%@2/255")
    return Requirement(accuracy, parse_budget(budget))


def split_requirement(text: str, example: str) -> tuple[float, str]:
    """The accuracy, and where it is to hold."""
    match = _REQUIREMENT.fullmatch(str(text).strip())
    if match and (accuracy := parse_budget(match[1])) < 1:
        return accuracy, match[2]
    raise BrittleError(
        f"Cannot use the requirement {text!r}. Write an accuracy under 100% and where it has to "
        f"hold, as in {example!r}."
    )


def check_requirement(run: Run, requirement: Requirement, accept: Collection[str] = ()) -> Verdict:
    eps, needed = requirement.eps, requirement.accuracy
    budget = run.wording.short(eps)
    if run.settings.change and eps:
        budget = run.wording.plain(eps) + (" by chance" if run.settings.is_by_chance else "")
    if not was_measured(run, eps):
        raise BrittleError(f"The run was not attacked at {budget}. Add that budget to --eps.")
    # What a smaller budget has broken is broken, unless the run is about what chance does.
    tally, is_chance = Tally.of(run), run.settings.is_by_chance
    pairs = zip(run.images, tally.correct(eps), strict=True)
    correct = sum(
        stands and (is_chance or tally.lost_at(image) > at_most(eps)) for image, stands in pairs
    )
    share, images = correct / len(run.images), len(run.images) // run.repeats
    low, high = interval(share * images, images)
    measured = _decide(
        f"{share:.1%} ({low:.1%} to {high:.1%}) at {budget}, against at least {needed * 100:g}%",
        lambda count: interval(share * count, count),
        needed,
        images,
    )
    found = doubts(run)
    left = [doubt for doubt in found if doubt.code not in (*accept, *run.accepted)]
    return _in_spite_of(measured, found, left)


def check_no_regression(
    comparison: Comparison, allowed: float | str | None, accept: Collection[str]
) -> list[Verdict]:
    """One verdict per later run and budget, given the loss of accuracy that is `allowed`.

    Without one, any loss that the sample shows is a fail, and the usual one has to be ruled out.
    """
    tolerance = None if allowed is None else parse_budget(allowed)
    if tolerance is not None and not 0 <= tolerance < 1:
        raise BrittleError("The tolerance is a loss of accuracy, from 0% to under 100%.")
    runs, first = dict(zip(comparison.names, comparison.runs, strict=True)), comparison.names[0]
    verdicts = []
    for difference in comparison.differences:
        verdict = _check_difference(difference, runs[first].wording, tolerance)
        found = _doubts_about_pair(comparison, difference.run)
        left = [doubt for doubt in found if doubt.code not in accept]
        for name in (first, difference.run):
            own = [doubt.about(name) for doubt in doubts(runs[name])]
            found += own
            left += [doubt for doubt in own if doubt.code not in (*accept, *runs[name].accepted)]
        verdicts.append(_in_spite_of(verdict, found, left))
    return verdicts


def require_answer(verdicts: Sequence[Verdict]) -> None:
    """A refusal is an error, unless a fail has settled the matter anyway."""
    refused = [verdict for verdict in verdicts if verdict.status == "refused"]
    if refused and not any(verdict.status == "fail" for verdict in verdicts):
        raise BrittleError(refused[0].message)


def _doubts_about_pair(comparison: Comparison, name: str) -> list[Finding]:
    pair = [comparison.runs[0], comparison.runs[comparison.names.index(name)]]
    found = [shortfall("different-attacks")] if attacks_differ(pair) else []
    attacked = [d for d in comparison.differences if d.run == name and d.eps > 0]
    if attacked and all(max(d.before, d.after) <= USUAL_TOLERANCE * d.total for d in attacked):
        found.append(shortfall("nothing-tested"))
    return found


def _check_difference(d: Difference, wording: Wording, tolerance: float | None) -> Verdict:
    low, high = d.interval
    budget = wording.plain(d.eps) if wording.phrase else wording.short(d.eps)
    text = (
        f"{d.run} at {budget}: {100 * d.change:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"
    )
    if tolerance is None and high < 0:
        return Verdict(status="fail", message=f"{text}, which is a loss.")
    allowed = USUAL_TOLERANCE if tolerance is None else tolerance
    return _decide(
        f"{text}, against a loss of at most {100 * allowed:g}",
        lambda count: paired_interval(d.gained * count / d.total, d.lost * count / d.total, count),
        -allowed,
        d.total,
    )


def _decide(
    text: str, interval_at: Callable[[int], tuple[float, float]], bar: float, total: int
) -> Verdict:
    def status(count: int) -> Status:
        low, high = interval_at(count)
        return "pass" if low >= bar else "fail" if high < bar else "undecided"

    if status(total) != "undecided":
        return Verdict(status=status(total), message=f"{text}.")
    count = total
    while count < _MOST_IMAGES and status(count) == "undecided":
        count += 1 + count // 20
    remedy = (
        f"at this rate, about {int(float(f'{count:.2g}')):,} would show a {status(count)}"
        if count < _MOST_IMAGES
        else "the result is so close to the bar that no number would do, so move the bar"
    )
    message = f"{text}. {total:,} images are too few to tell; {remedy}."
    return Verdict(status="undecided", message=message)


def _in_spite_of(measured: Verdict, found: Sequence[Finding], left: Sequence[Finding]) -> Verdict:
    """Of the doubts `found`, those `left` are not accepted. None of them can undo a fail."""
    if measured.status == "fail" or not found:
        return measured
    if left:
        reasons = " ".join(map(str, left))
        names = ",".join(dict.fromkeys(doubt.code for doubt in left))
        return Verdict(
            status="refused",
            message=f"{measured.message} But that cannot pass a gate. {reasons} "
            f"To gate on it knowingly, give --accept {names}.",
        )
    waived = list(dict.fromkeys(doubt.code for doubt in found))
    message = f"{measured.message} Accepted: {', '.join(waived)}."
    return Verdict(status=measured.status, message=message, accepted=waived)
