"""Is the model fit to ship? A gate decides if there is one, and else a stated rule of thumb."""

from collections.abc import Sequence
from dataclasses import dataclass

from brittle.errors import listing
from brittle.names import counted
from brittle.report import answer, yardsticks
from brittle.report.advice import Step, command
from brittle.report.answer import Tone
from brittle.report.check import words
from brittle.runs.check.card import UNCHANGED, Check, Line
from brittle.runs.intervals import interval
from brittle.runs.trust import doubts

_ATTACKERS = ("weights", "upload", "outsider")
_SLACK = 5  # points, since the other models' losses come from samples too
_PEOPLE = {
    "upload": "someone with the weights who can only upload a JPEG",
    "outsider": "an outsider who can only ask the model",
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


def decide(check: Check) -> Decision:
    return Decision(
        *_verdict(check),
        clean=_clean(check),
        everyday=_everyday(check),
        attackers=_attackers(check),
        usual=_usual(check),
        steps=_steps(check),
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
    if reasons := [d.code for d in doubts(check.clean) if d.code != "unfinished"]:
        return "neutral", f"No decision, until this is put right: {listing(reasons)}"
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
    if any(line.rating in ("fails", "weakens") for line in attacks):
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
        f"{share.span}). Whether that is enough is for you to say."
    )


def _everyday(check: Check) -> str:
    sentences = []
    for setting in ("mild", "strong"):
        lines = [line for line in _at(check, setting) if line.right_before]
        if lines and not lines[0].lost:
            sentences.append(f"No {setting} change cost it an image.")
        elif lines:
            sentences.append(
                f"Of its right answers, {setting} changes cost up to {lines[0].share_lost:.0%}: "
                f"the worst {_named([line for line in lines[:2] if line.lost])}."
                if not sentences
                else f"Strong ones cost up to {lines[0].share_lost:.0%}: "
                f"the worst {_named([line for line in lines[:2] if line.lost])}."
            )
    if (pose := check.lines.get("worst-pose")) and pose.right_before:
        sentences.append(
            f"The worst tilt within {words.strength(pose)} costs {pose.share_lost:.0%}."
        )
    return " ".join(sentences) or "None could be tried."


def _named(lines: Sequence[Line]) -> str:
    names = " and ".join(f"{line.run.wording.title} at {words.strength(line)}" for line in lines)
    return f"{'is' if len(lines) == 1 else 'are'} {names}"


def _attackers(check: Check) -> str:
    sentences = []
    mild, strong = check.lines.get("weights:mild"), check.lines.get("weights:strong")
    if mild and strong and mild.right_before:
        line = mild if mild.rating == "fails" else strong
        fooled = answer.how_many(line.run, line.lost, line.right_before)
        sentences.append(
            f"In a sample, {fooled[0].lower()}{fooled[1:]} fooled by "
            f"{answer.change_of(line.run, line.eps)}. That takes a copy of the weights."
        )
    elif not mild:
        sentences.append("Someone who has the weights was not tried, and would do far better.")
    for name, person in _PEOPLE.items():
        if (other := check.lines.get(name)) and other.right_before:
            sentences.append(
                f"{person[0].upper()}{person[1:]} fooled {other.lost} of {other.right_before}."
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
        return f"Yes: on no row is it clearly worse or better than {yardsticks.MODELS}."
    parts = [
        f"clearly worse on {listing(worse, 3)}" if worse else "nowhere clearly worse",
        f"clearly better on {listing(better, 3)}" if better else "nowhere clearly better",
    ]
    return f"Beside {yardsticks.MODELS}, it is {', and '.join(parts)}."


def _steps(check: Check) -> list[Step]:
    run, steps = check.clean, []
    if check.unfinished:
        return [Step("Run the same command again, without the time limit.", "")]
    mild = _at(check, "mild")
    candidates = mild if mild and mild[0].rating != "holds" else _at(check, "strong")
    if candidates and (weakest := candidates[0]).lost:
        name = weakest.row.name
        why = f"See where {weakest.run.wording.title} begins to hurt, image by image."
        steps.append(Step(why, command(run, "evaluate", change=name, out=name)))
    if not check.card.gates and mild:
        # A bar that this model clears today, so that it catches a later one that is worse.
        bar = int(20 * min(words.accuracy(line).interval[0] for line in mild)) * 5
        why = "Keep later versions from getting worse: this exits with 1 on a fail."
        if bar:
            steps.append(Step(why, command(run, "check", require=f"{bar}%@mild", out="gate")))
    return steps
