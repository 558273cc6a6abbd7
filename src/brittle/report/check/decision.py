"""Is the model fit to ship? A gate decides if there is one, and else a stated rule of thumb."""

from collections.abc import Iterator
from dataclasses import dataclass

from brittle.errors import listing
from brittle.names import counted
from brittle.report import answer, yardsticks
from brittle.report.advice import Step, command, training_command
from brittle.report.answer import Tone
from brittle.report.check import words
from brittle.runs.check.card import UNCHANGED, Check, Line
from brittle.runs.intervals import interval
from brittle.runs.trust import doubts
from brittle.runs.wording import is_photo_sized

_ATTACKERS = ("weights", "upload", "outsider")
_WEAK = ("weakens", "fails")
_SETUP_FAULTS = ("normalisation", "near-chance", "units")  # for which training is no cure
_MOST_TRAINED_AGAINST = 4
_SLACK = 5  # points, since the other models' losses come from samples too
_WHO = {
    "upload": "Through a JPEG upload, they",
    "outsider": "An outsider who can only ask the model",
}


@dataclass(frozen=True)
class Decision:
    tone: Tone
    verdict: str
    clean: str
    everyday: str
    attackers: str
    usual: str
    steps: list[Step]


def decide(check: Check, subject: list[str] | None = None) -> Decision:
    """`subject` replaces the stored words for the model and the data in its commands."""
    return Decision(
        *_verdict(check),
        clean=_clean(check),
        everyday=_everyday(check),
        attackers=_attackers(check),
        usual=_usual(check),
        steps=_steps(check, subject or check.card.subject),
    )


def _at(check: Check, setting: str) -> list[Line]:
    """The everyday lines, the worst first."""
    lines = (x for x in check.lines.values() if x.row.group == "everyday" and x.setting == setting)
    return sorted(lines, key=lambda line: -line.share_lost)


def _verdict(check: Check) -> tuple[Tone, str]:
    statuses = {gate.status for gate in check.card.gates}
    if "fail" in statuses:
        return "bad", "No: it fails your gate"
    if statuses:
        is_pass = statuses == {"pass"}
        return ("good", "It passes your gate") if is_pass else ("mixed", "Your gate has no answer")
    waived = ("unfinished", *check.clean.accepted)
    if any(doubt.code not in waived for doubt in doubts(check.clean)):
        return "neutral", "No decision: put the findings right first, or --accept them"
    mild = {line.rating for line in _at(check, "mild")}
    if "fails" in mild:
        return "bad", "Not yet: mild everyday changes break it"
    if "weakens" in mild:
        return "mixed", "Only with care: mild everyday changes weaken it"
    if any(row.group == "everyday" for row in check.unfinished):
        return "neutral", "No decision yet: the check is unfinished"
    if mild != {"holds"}:
        return "neutral", "No decision: too little could be tested"
    attacks = [line for line in check.lines.values() if line.row.name in _ATTACKERS]
    if any(line.rating in _WEAK for line in attacks):
        return "mixed", "For everyday use, but not where anyone gains by fooling it"
    weights = [line for line in attacks if line.row.name == "weights"]
    is_sound = weights and not doubts(weights[0].run) and not check.unfinished
    if is_sound and all(line.rating == "holds" for line in attacks):
        return "good", "It held against mild everyday changes and these attackers"
    return "mixed", "For everyday use; against attackers it is not proven"


def _clean(check: Check) -> str:
    share = words.accuracy(check.lines[UNCHANGED])
    if not check.clean.data.labelled:
        return "The images have no labels, so its own answers count as right."
    return (
        f"It gets {share.percent} of {counted(share.total, 'unchanged image')} right (95% interval "
        f"{share.span}). Is that enough for you?"
    )


def _everyday(check: Check) -> str:
    sentences = []
    for setting in ("mild", "strong"):
        lines = [line for line in _at(check, setting) if line.right_before]
        if lines and (worst := lines[0]).lost:
            sentences.append(
                f"The worst {setting} change, {answer.change_of(worst.run, worst.eps)}, costs it "
                f"{worst.share_lost:.0%} of its right answers."
            )
        elif lines:
            sentences.append(f"No {setting} change cost it an image.")
    if (pose := check.lines.get("worst-pose")) and pose.rating != "unclear":
        sentences.append(
            f"In a sample, a search for the worst tilt within {words.strength(pose)} fooled "
            f"{pose.lost} of {pose.right_before}."
        )
    return " ".join(sentences) or "None could be tried."


def _attackers(check: Check) -> str:
    sentences = []
    mild, strong = check.lines.get("weights:mild"), check.lines.get("weights:strong")
    if mild and strong and mild.right_before:
        line = words.telling([mild, strong])
        sentences.append(
            f"Someone with the weights fooled {line.lost} of {line.right_before} images by "
            f"{answer.change_of(line.run, line.eps)}."
        )
    elif not mild:
        sentences.append("Someone who has the weights was not tried, and would do far better.")
    for name, who in _WHO.items():
        if (other := check.lines.get(name)) and other.right_before:
            size = words.strength(other).removesuffix("/255")
            sentences.append(
                f"{who} fooled {other.lost} of {other.right_before}, at {size} levels."
            )
    return " ".join(sentences)


def _usual(check: Check) -> str:
    known = [
        (line, losses)
        for line in check.lines.values()
        if (losses := yardsticks.losses(line.run, line.name)) and line.right_before
    ]
    if not known:
        return yardsticks.NONE
    worse, better = [], []
    for line, losses in known:
        low, high = (100 * end for end in interval(line.lost, line.right_before))
        worse += [line.name] * (low > losses.most + _SLACK)
        better += [line.name] * (high < losses.least - _SLACK and not doubts(line.run))
    if not worse and not better:
        return f"As far as these images show, yes: no row clearly differs from {yardsticks.MODELS}."
    parts = [
        f"clearly worse on {listing(worse, 3)}" if worse else "nowhere clearly worse",
        f"clearly better on {listing(better, 3)}" if better else "nowhere clearly better",
    ]
    return f"Beside {yardsticks.MODELS}, it is {', and '.join(parts)}."


def _steps(check: Check, subject: list[str] | None) -> list[Step]:
    run, steps = check.clean, []
    if check.unfinished:
        return [Step("Run the same command again to finish, with no --time.", "")]
    mild = _at(check, "mild")
    candidates = mild if mild and mild[0].rating != "holds" else _at(check, "strong")
    if candidates and (weakest := candidates[0]).lost:
        name = weakest.row.name
        why = f"See where {weakest.run.wording.title} begins to hurt, image by image."
        steps.append(Step(why, command(run, "evaluate", subject, change=name, out=name)))
    steps += _remedies(check, subject or [])
    if not check.card.gates and mild and not doubts(run):
        # A bar that this model clears today, so that it catches a later one that is worse.
        bar = int(20 * min(words.accuracy(line).interval[0] for line in mild)) * 5
        why = "Keep later versions from getting worse: this exits with 1 on a fail."
        if bar:
            steps.append(
                Step(why, command(run, "check", subject, require=f"{bar}%@mild", out="gate"))
            )
    return steps


def _remedies(check: Check, subject: list[str]) -> Iterator[Step]:
    """A `train` command for each kind of weakness."""
    run = check.clean
    if not run.data.labelled or any(finding.code in _SETUP_FAULTS for finding in run.findings):
        return
    it = "it" if check.card.is_trainable else "the torch model behind it"
    weak = [line for line in _at(check, "mild") + _at(check, "strong") if line.rating in _WEAK]
    if names := list(dict.fromkeys(line.row.name for line in weak))[:_MOST_TRAINED_AGAINST]:
        remedy = training_command(
            check, subject, "steadier", against=",".join(names), fine_tune=True
        )
        yield Step(f"Train {it} on the changes that cost it most.", remedy)
    if any(line.rating in _WEAK for line in check.lines.values() if line.row.name in _ATTACKERS):
        eps = f"{_budget_to_train_at(check) * 255:.6g}/255"
        remedy = training_command(check, subject, "hardened", adversarial="pgd", eps=eps)
        yield Step(f"If anyone gains by fooling it, harden {it} against an attacker.", remedy)


def _budget_to_train_at(check: Check) -> float:
    """A thumbnail has its usual budget. Photographs are few, and start with the least."""
    attacks = [line for line in check.lines.values() if line.row.name in _ATTACKERS]
    if not is_photo_sized(check.clean.model.input_shape):
        return max(line.eps for line in attacks if line.row.name != "upload")
    low, high = check.clean.settings.bounds
    fooled = (x.eps for x in attacks if x.row.name == "weights" and x.rating in _WEAK)
    return min(fooled, default=(high - low) / 255)
