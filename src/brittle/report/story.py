"""What a run says, in the words that the terminal and the page share."""

import math
from dataclasses import dataclass
from statistics import median_low

from brittle.runs.curves import Tally
from brittle.runs.intervals import interval
from brittle.runs.queries import successes_by
from brittle.runs.schema import Point, Run


@dataclass(frozen=True)
class Share:
    count: int
    total: int
    repeats: int = 1  # repeated placements on one image add no certainty about other images

    @property
    def value(self) -> float:
        return self.count / self.total if self.total else math.nan

    @property
    def interval(self) -> tuple[float, float]:
        return interval(self.count / self.repeats, self.total / self.repeats)

    @property
    def percent(self) -> str:
        return f"{self.value:.1%}" if self.total else "–"

    @property
    def fraction(self) -> str:
        return f"{self.count:,}/{self.total:,}"

    @property
    def span(self) -> str:
        return "{:.1f}–{:.1f}%".format(*(100 * end for end in self.interval))


def accuracy(run: Run, point: Point) -> Share:
    return Share(point.correct, point.total, run.repeats)


def control_share(run: Run, point: Point) -> Share:
    """The control's hit rate or accuracy.

    It may have had only a sample. What share of that sample's right images it leaves is then
    applied to the whole run's, so that it starts where the other curves do.
    """
    assert run.control
    if run.settings.target is not None:
        return hit_rate(run, point)
    if point.total == len(run.images):
        return accuracy(run, point)
    at_first = max(1, *(other.correct for other in run.control.curve))
    return Share(point.correct * sum(i.is_right for i in run.images), at_first * len(run.images))


def hit_rate(run: Run, point: Point) -> Share:
    return Share(point.hits or 0, point.eligible or 0, run.repeats)


def axis_name(run: Run) -> str:
    return run.wording.axis if run.settings.eps_is_budget else "Step size ε"


def threat_line(run: Run) -> str:
    settings = run.settings
    attacks = ", ".join(attack.label for attack in settings.attacks)
    goal = f"target: {settings.target}" if settings.target else "untargeted"
    kind = "each ε on its own" if Tally.of(run).pointwise else "worst case up to each ε"
    kind = "smallest change per image" if settings.eps is None else kind
    kind = "by chance at each ε" if settings.is_by_chance else kind
    source = [f"crafted on {settings.source}"] if settings.source else []
    if settings.queries:
        source = [f"{settings.queries:,} queries, {answers(run)}"]
        source += [f"guided by {settings.source}"] if settings.source else []
    through = [f"through {settings.through}"] if settings.through else []
    return " · ".join([attacks, run.wording.title, goal, kind, *source, *through])


def curve_caption(run: Run) -> str:
    settings, sentences = run.settings, ["The band is the 95% interval for this many images."]
    if settings.target is not None:
        sentences.append(
            "A hit is an image that reached the target, of those that were right and of another "
            "class. Accuracy counts all images that are still right."
        )
    if settings.is_by_chance:
        sentences.append("Each image was changed once at each strength, as chance would do it.")
    elif settings.by_chance:
        sentences.append(
            "The solid line is the worst case that a search found up to each strength. The dashed "
            "line is what happens by chance, at just that strength."
        )
    elif run.control:
        sentences.append("The dashed line is a random change, which a real attack has to beat.")
    better = [] if settings.is_by_chance else ["A better search could only do more harm."]
    return " ".join([*sentences, *better])


def answers(run: Run) -> str:
    return "labels alone" if run.model.gives_labels else "scores"


def queries_line(run: Run) -> str | None:
    if not run.settings.queries:
        return None
    counts = [image.queries or 0 for image in run.images]
    attacked = [image.queries or 0 for image in run.images if image.is_eligible] or counts
    early = run.stopped.queries if run.stopped else 0
    share = f", {early:,} of them for images that are not done" if early else ""
    return (
        f"Queries: {sum(counts) + early:,} in all{share}. An attacked image took "
        f"{median_low(attacked):,} as a median, and at most {max(counts):,} of the "
        f"{run.settings.queries:,} allowed."
    )


def success_by(run: Run, eps: float, queries: int) -> Share:
    eligible = sum(image.is_eligible for image in run.images)
    return Share(successes_by(run, eps, queries), eligible)


def stopped_line(run: Run) -> str | None:
    if not run.stopped:
        return None
    remedy = (
        "Run the same command again to go on, and without --time to finish."
        if run.stopped.resumes
        else "Give out= a folder, and the same call can go on from where it stopped."
    )
    return (
        f"Stopped at the time limit: this run holds {len(run.images):,} of {run.stopped.total:,} "
        f"images, a sample like that of --limit {len(run.images)}. {remedy}"
    )


def audit_line(run: Run) -> str | None:
    if not run.audit:
        return None
    checked, fell = run.audit.checked, run.audit.fell or "none"
    if not checked:
        return "Second opinion: no image held long enough to need one."
    if run.settings.eps is None:
        return (
            f"Second opinion: other means were tried on {checked} of the images at a tenth under "
            f"their distance, and {fell} fell."
        )
    return f"Second opinion: other means were tried on {checked} that had held, and {fell} fell."


def units(run: Run) -> str:
    meaning = run.wording.meaning
    if not run.settings.eps_is_budget:
        meaning = "ε is what the gradient is multiplied by."
    return f"{meaning} {run.wording.pixels}".strip()


def files_line(run: Run) -> str | None:
    """How many examples survive as 8-bit files, and how much farther away those are."""
    tally = Tally.of(run)
    broken = [(image.file, e.distance) for image in run.images if (e := tally.closest(image))]
    if not run.settings.save_images or not broken:
        return None
    saved = [(file.distance, distance) for file, distance in broken if file]
    line = f"{len(saved):,} of the {len(broken):,} broken images have a verified 8-bit PNG"
    line += " at the model's input size."
    if len(saved) < len(broken):
        line += f" For {len(broken) - len(saved):,}, none was found within the budget."
    if saved and run.settings.eps is None and not run.settings.change:
        ratios = sorted(file / exact for file, exact in saved)
        line += f" Their median distance is {ratios[len(ratios) // 2]:.2f} times the float one"
        low, high = run.settings.bounds
        levels = max(file - exact for file, exact in saved) * 255 / (high - low)
        line += f", and at most {levels:.2f} levels more." if run.settings.norm == "linf" else "."
    return line


def sure(run: Run, confidence: float | None) -> str:
    return "" if run.model.gives_labels else f" ({confidence or 0:.0%})"


def photo_line(run: Run, position: int) -> str:
    image = run.images[position]
    before = run.class_name(image.predicted) + sure(run, image.confidence)
    if image.file:
        after = run.class_name(image.file.predicted) + sure(run, image.file.confidence)
        size = f"{run.wording.title} distance {run.wording.long(image.file.distance)}"
        return f"{before} → {after}, {size}"
    return f"{before}, " + ("no example was found" if image.is_eligible else "nothing to change")


def not_tested(run: Run) -> list[str]:
    lines = list(run.wording.untested)
    if run.settings.eps:
        lines.append(f"Budgets above {run.wording.long(max(run.settings.eps))}.")
    elif run.settings.change:
        largest = run.wording.long(run.curve[-1].eps)
        lines.append(f"Strengths above {largest}, where a person may no longer see the subject.")
    is_scan = run.settings.by_chance and run.settings.change != "pose"
    if is_scan and run.settings.effort != "thorough":
        lines.append(
            "Every strength. The search can miss a brief failure, above all in JPEG or on labels "
            "alone; --effort thorough tries a hundred steps."
        )
    if run.settings.queries:
        lines.append(f"More than {run.settings.queries:,} queries, and someone with the weights.")
    if run.settings.target:
        lines.append("Other targets, and untargeted attacks, which need smaller changes.")
    return [*lines, "Every possible attack: an image that held here is not proven safe."]
