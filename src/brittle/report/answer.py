"""A run's result in plain sentences, for a reader with no background."""

import math
from dataclasses import dataclass
from typing import Literal

from brittle.names import counted
from brittle.report import yardsticks
from brittle.report.advice import Step, command
from brittle.runs.check.card import FAILS, WEAKENS
from brittle.runs.curves import Tally, at_most, telling_budget
from brittle.runs.schema import Run
from brittle.runs.trust import doubts

Tone = Literal["bad", "mixed", "good", "neutral"]

_HARD_TO_SEE = 2.55  # levels, which is 40 dB


@dataclass(frozen=True)
class Answer:
    tone: Tone
    verdict: str  # a few words
    loss: str
    details: list[str]
    who: str
    usual: str
    steps: list[Step]


def answer(run: Run) -> Answer:
    tally, eps = Tally.of(run), telling_budget(run)
    attacked = [image for image in run.images if image.is_eligible]
    if not attacked or not any(point.eps for point in run.curve):
        return _nothing_tried(run, bool(attacked))
    if run.kind == "attack":
        return _about_photographs(run)
    fooled = tally.successes(tally.curve([eps])[0])
    pairs = zip(run.images, tally.correct(eps), tally.errors(eps), strict=True)
    silent = sum(image.is_eligible and not stands and e is None for image, stands, e in pairs)
    share, details = fooled / len(attacked), _details(run, eps)
    if silent:
        fooled -= silent * (run.settings.target is None)
        details.append(
            f"For {silent:,} of the attacked images the model gave no finite answer, which does "
            "not count as right."
        )
    loss = f"{how_many(run, fooled, len(attacked))} {_outcome(run)} by {change_of(run, eps)}."
    tone, verdict = _verdict(run, eps, share)
    if silent > fooled:
        tone, verdict = "bad", "No answer under attack"
    return Answer(tone, verdict, loss, details, who(run), _usual(run), _steps(run))


def how_many(run: Run, count: int, total: int) -> str:
    """With its verb, as in "Every one of the 25 images that it gets right was"."""
    group = "image" if run.repeats == 1 else "placement"
    which = " that it gets right" if run.repeats == 1 else " on images that it gets right"
    which = which if run.data.labelled else ""
    if any(image.is_right and not image.is_eligible for image in run.images):
        which += f", leaving out those of “{run.settings.target}” itself,"
    if total == 1:
        return f"The one {group}{which} was" + ("" if count else " not")
    if total == count == 2:
        return f"Both {group}s{which} were"
    if count in (0, total):
        return f"{'Every one' if count else 'None'} of the {counted(total, group)}{which} was"
    share = f"{min(max(count / total, 0.01), 0.99):.0%}"
    verb = "was" if count == 1 else "were"
    return f"{count:,} ({share}) of the {counted(total, group)}{which} {verb}"


def change_of(run: Run, eps: float) -> str:
    """As in "a change of one level in 255, which nobody can see"."""
    words, settings = run.wording, run.settings
    after = f", after {settings.through}" if settings.through else ""
    if run.kind == "patch":
        return f"a sticker that covers {words.short(eps)} of the image"
    if settings.change:
        or_less = "" if settings.is_by_chance or settings.change == "pose" else " or a milder one"
        return words.phrase.format(words.plain(eps)) + or_less + after
    if not settings.eps_is_budget:
        return f"a step of {words.short(eps)} along the gradient"
    if settings.norm == "linf" and (levels := _levels(run, eps)):
        size = "one level" if math.isclose(levels, 1, rel_tol=1e-4) else f"{levels:.3g} levels"
        size = f"{levels:.3g} of a level" if levels < 0.999 else size
        seen = ", which is hard to see" if levels <= _HARD_TO_SEE else ""
        seen = ", which nobody can see" if levels < 1.001 else seen
        return f"a change of at most {size} in 255 to each pixel{seen}{after}"
    if settings.norm == "l0":
        return f"a change to at most {counted(round(eps), 'pixel value')}"
    return f"a change of at most {words.short(eps)} ({words.title}){after}"


def who(run: Run) -> str:
    settings = run.settings
    if settings.is_by_chance:
        return "Nobody has to try: this happens to pictures in everyday use."
    if settings.change:
        return "Anyone who tries a few versions of a picture. Some of it happens by chance."
    if settings.queries:
        told = "answer" if run.model.gives_labels else "scores"
        return (
            f"Anyone who can send the model {settings.queries:,} versions of an image and see its "
            f"{told}. They need no copy of it."
        )
    if settings.source:
        return f"Anyone who has {settings.source}. They need no access to your model."
    if run.kind == "patch":
        return "Someone who has the model's weights makes the sticker once. Anyone can then use it."
    if settings.threat:
        return "Someone who can make such a change, and try it on the model."
    way = "upload a file" if settings.through else "hand it exact pixels, as in a PNG file"
    return f"Someone who has a copy of the model's weights, and can {way}."


def _levels(run: Run, eps: float) -> float:
    return eps / run.wording.span * 255 if run.wording.span else 0.0


def _outcome(run: Run) -> str:
    target = run.settings.target
    if target is None:
        return "fooled"
    is_class = target in run.model.classes
    return f"turned into “{target}”" if is_class else f"turned into its target class ({target})"


def _verdict(run: Run, eps: float, share: float) -> tuple[Tone, str]:
    is_unseen = run.settings.norm == "linf" and _levels(run, eps) <= _HARD_TO_SEE
    if share >= FAILS:
        if is_unseen and run.settings.eps_is_budget:
            return "bad", "Very easily fooled"
        # A search for the smallest change fools any model in the end.
        return ("neutral", "Fooled at this size") if run.settings.eps is None else ("bad", "Fooled")
    if share >= WEAKENS:
        return "mixed", "Partly fooled"
    if run.settings.target is not None:  # which says nothing of other errors
        return "neutral", "The target was seldom reached"
    return ("neutral", "Held, with doubts") if doubts(run) else ("good", "Held in this test")


def _details(run: Run, eps: float) -> list[str]:
    settings, tally, words = run.settings, Tally.of(run), run.wording
    details = []
    median = run.summary.median_distance if run.summary else None
    tiniest = median if settings.eps is None else eps
    if settings.norm == "linf" and tiniest and _levels(run, tiniest) < 0.999:
        size = f"The median image took only {words.plain(tiniest)}. That" if median else "That"
        details.append(
            f"{size} is less than the smallest step that an image file can hold, so such a change "
            "exists only inside a program. A real file has to move pixels by a whole level."
        )
    if settings.by_chance and run.control:
        lost = tally.successes(min(run.control.curve, key=lambda point: abs(point.eps - eps)))
        details.append(
            f"That is the worst that a search found. By chance, at just that strength, it is "
            f"{lost:,} of them."
        )
    if settings.target is not None:
        point = tally.curve([eps])[0]
        strays = sum(image.is_right for image in run.images) - point.correct - (point.hits or 0)
        if strays > 0:
            details.append(f"Another {strays:,} missed the target, but still got a wrong answer.")
    return details


def _usual(run: Run) -> str:
    settings, half = run.settings, Tally.of(run).halfway()
    if settings.change and (sentence := yardsticks.about_change(run, settings.change)):
        return sentence
    is_plain = not (settings.target or settings.source or settings.queries or settings.through)
    if not (is_plain and settings.norm == "linf" and yardsticks.applies_to(run)):
        return yardsticks.NONE
    known = f"each of {yardsticks.MODELS} loses most of its images to one level"
    is_first = half is not None and half <= at_most(
        min(filter(None, settings.eps or [0]), default=0)
    )
    if half is not None and (_levels(run, half) < 1.001 or is_first):
        return f"Yes, for a model that was not trained against attacks: {known}."
    if _levels(run, half or run.curve[-1].eps) < 0.999:
        return f"These budgets are too small to tell: {known}."
    if doubts(run):
        return f"No: {known}. So first make sure that the attack has not failed."
    return f"No, this model is sturdier: {known}."


def _steps(run: Run) -> list[Step]:
    settings = run.settings
    whole = Step(
        "For a decision, try everyday changes and real attackers too.",
        command(run, "check", out="check"),
    )
    if run.stopped:
        return [Step("The run is unfinished. Go on with it, without the time limit.", ""), whole]
    if settings.is_by_chance and settings.change:
        mildest = command(run, "evaluate", change=settings.change, out=settings.change)
        return [Step("Find the mildest such change that fools each image.", mildest)]
    is_weak = any(finding.code == "weak-attack" for finding in run.findings)
    if is_weak and not (settings.threat or settings.change):
        strong = command(run, "evaluate", norm=settings.norm, out="strong")
        return [Step("This attack is weak. Try the default one.", strong)]
    return [whole]


def _nothing_tried(run: Run, has_right: bool) -> Answer:
    loss = (
        "The model saw only unchanged images, which says nothing of how easily it is fooled."
        if has_right
        else "No image was right to begin with, so there was nothing to attack."
        if not any(image.is_right for image in run.images)
        else "Every image that is right is of the target class, so there was nothing to attack."
    )
    return Answer("neutral", "Nothing was attacked", loss, [], "", "", _steps(run))


def _about_photographs(run: Run) -> Answer:
    attacked = [image for image in run.images if image.is_eligible]
    sizes = [image.file.distance for image in attacked if image.file]
    loss = f"{how_many(run, len(sizes), len(attacked))} {_outcome(run)}"
    if not sizes:
        return Answer("neutral", "No example found", f"{loss}.", [], "", "", _steps(run))
    details = [
        "Each is saved as a PNG file that was checked on the model. Saving it as JPEG, or taking a "
        "screenshot, will usually undo the change."
    ]
    is_unseen = run.settings.norm == "linf" and _levels(run, max(sizes)) <= _HARD_TO_SEE
    verdict = "Very easily fooled" if is_unseen else "Fooled"
    loss = f"{loss} by {change_of(run, max(sizes))}."
    return Answer("bad", verdict, loss, details, who(run), _usual(run), _steps(run))
