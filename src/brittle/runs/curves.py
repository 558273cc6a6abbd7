"""From per-image records to curves. The only place where right and wrong are counted."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from statistics import median

from brittle.runs.schema import (
    AttackInfo,
    Example,
    ImageRecord,
    Outcome,
    Point,
    Run,
    Series,
    Settings,
    Summary,
)

BY_CHANCE = "by chance"


def at_most(eps: float) -> float:
    """Distances and budgets pass through float32, so equal ones may differ in the last bit."""
    return eps * (1 + 2e-7)


def largest_below(budgets: Sequence[float], distance: float) -> float:
    """The largest budget that an image at `distance` survives, or else 0."""
    return max((eps for eps in budgets if at_most(eps) < distance), default=0.0)


class Tally:
    """The verdicts of some of a run's attacks: by default, all that are in its worst case."""

    def __init__(
        self, images: Sequence[ImageRecord], settings: Settings, attack: int | None = None
    ) -> None:
        every = range(len(settings.attacks))
        # A step size is no budget, so the raw gradient counts only when it stands alone.
        bounded = [i for i in every if settings.attacks[i].bounded]
        self.attacks = [attack] if attack is not None else bounded or list(every)
        self.images, self.settings = images, settings
        self.pointwise = settings.pointwise or not settings.attacks[self.attacks[0]].bounded

    @classmethod
    def of(cls, run: Run) -> Tally:
        return cls(run.images, run.settings)

    def outcomes(self, image: ImageRecord) -> list[Outcome]:
        return [image.outcomes[i] for i in self.attacks] if image.outcomes else []

    def closest(self, image: ImageRecord, *, any_error: bool = False) -> Example | None:
        found = [o.example for o in self.outcomes(image)]
        found += [o.error for o in self.outcomes(image) if any_error]
        return min(filter(None, found), key=lambda example: example.distance, default=None)

    def distance(self, image: ImageRecord) -> float:
        """To the goal: 0 if already wrong, ∞ if not broken, NaN if the model gave no answer."""
        if not image.is_right:
            return math.nan if image.predicted is None else 0.0
        if example := self.closest(image):
            return example.distance
        undecided = any(o.undecided_from is not None for o in self.outcomes(image))
        return math.nan if undecided else math.inf

    def lost_at(self, image: ImageRecord) -> float:
        """The budget from which the image no longer counts as correct."""
        if not image.is_right:
            return 0.0
        error = self.closest(image, any_error=True)
        undecided = [o.undecided_from for o in self.outcomes(image) if o.undecided_from is not None]
        return min([error.distance if error else math.inf, *undecided])

    def correct(self, eps: float) -> list[bool]:
        """For each image, whether it is still right at `eps`."""
        if (column := self.column(eps)) is None:
            return [self.lost_at(image) > at_most(eps) for image in self.images]
        return [
            image.is_right and all(c == image.label for c in self._classes(image, column))
            for image in self.images
        ]

    def errors(self, eps: float) -> list[int | None]:
        """For each image, the wrong class that it gets at `eps`, if any: best of all its target."""
        column = self.column(eps)

        def error(image: ImageRecord) -> int | None:
            if not image.is_right:
                return image.predicted
            if column is not None:
                classes = self._classes(image, column)
                wrong = [c for c in classes if c is not None and c != image.label]
                return image.target if image.target in wrong else next(iter(wrong), None)
            examples = (self.closest(image), self.closest(image, any_error=True))
            return next((e.predicted for e in examples if e and e.distance <= at_most(eps)), None)

        return [error(image) for image in self.images]

    def met(self, eps: float) -> set[int]:
        """The positions of the attacked images that meet the goal at `eps`."""
        pairs = enumerate(zip(self.images, self.errors(eps), strict=True))
        return {
            position
            for position, (image, error) in pairs
            if image.is_eligible and error is not None and image.target in (None, error)
        }

    def destinations(self, eps: float) -> Counter[int]:
        """How many of the attack's own errors have landed on each class."""
        pairs = zip(self.images, self.errors(eps), strict=True)
        return Counter(error for image, error in pairs if image.is_right and error is not None)

    def curve(self, budgets: Sequence[float]) -> list[Point]:
        eligible = [image for image in self.images if image.is_eligible]
        lost = sorted(map(self.lost_at, self.images))
        reached = sorted(e.distance for e in map(self.closest, eligible) if e)
        points = []
        for eps in budgets:
            correct = len(lost) - bisect_right(lost, at_most(eps))
            hits = bisect_right(reached, at_most(eps))
            if (column := self.column(eps)) is not None:
                correct = sum(self.correct(eps))
                hits = sum(image.target in self._classes(image, column) for image in eligible)
            points.append(Point(eps=eps, correct=correct, total=len(lost)))
            if self.settings.target is not None:
                points[-1].hits, points[-1].eligible = hits, len(eligible)
        return points

    def series(self, budgets: Sequence[float]) -> Series:
        reached = [o.sizes for image in self.images for o in self.outcomes(image) if o.sizes]
        return Series(
            attack=self.settings.attacks[self.attacks[0]].label,
            curve=self.curve(budgets),
            sizes=[median(sizes) for sizes in zip(*reached, strict=True)] or None,
        )

    def by_chance(self) -> Series:
        """Accuracy at each strength on its own, in a run that also searched an everyday change."""
        budgets = [0.0, *self.settings.by_chance]
        images = [
            image.model_copy(update={"outcomes": [Outcome(classes=[image.label, *o.by_chance])]})
            if (o := next(iter(image.outcomes), None))
            else image
            for image in self.images
        ]
        alone = {"attacks": [AttackInfo(label=BY_CHANCE)], "eps": budgets, "pointwise": True}
        curve = Tally(images, self.settings.model_copy(update=alone)).curve(budgets)
        return Series(attack=BY_CHANCE, curve=curve)

    def halfway(self) -> float | None:
        """The smallest budget known to meet the goal on half of the images that were attacked."""
        eligible = [image for image in self.images if image.is_eligible]
        if self.settings.eps is None:
            distances = sorted(d for d in map(self.distance, eligible) if math.isfinite(d))
            place = math.ceil(len(eligible) / 2) - 1
            return distances[place] if 0 <= place < len(distances) else None
        points = self.curve(self.settings.eps) if eligible else []
        return next((p.eps for p in points if 2 * self.successes(p) >= len(eligible)), None)

    def successes(self, point: Point) -> int:
        """How many of the attacked images have met the goal at this point of the curve."""
        if point.hits is not None:
            return point.hits
        return sum(image.is_right for image in self.images) - point.correct

    def summary(self) -> Summary:
        distances = [self.distance(image) for image in self.images if image.is_eligible]
        middle = median([d for d in distances if not math.isnan(d)] or [math.inf])
        # The area under a falling step curve is the mean of the places where it steps.
        area = sum(map(self.lost_at, self.images)) / len(self.images)
        return Summary(
            median_distance=middle if math.isfinite(middle) else None,
            area=area if math.isfinite(area) else None,
        )

    def column(self, eps: float) -> int | None:
        """Where `eps` is among a pointwise run's budgets."""
        budgets = (self.settings.eps or []) if self.pointwise else []
        return next((i for i, b in enumerate(budgets) if math.isclose(b, eps, rel_tol=1e-6)), None)

    def _classes(self, image: ImageRecord, column: int) -> list[int | None]:
        return [outcome.classes[column] for outcome in self.outcomes(image) if outcome.classes]


def telling_budget(run: Run) -> float:
    """The round size that a report's sentences and pictures are about.

    It is the first that takes half of the attacked images, or else the largest.
    """
    if run.kind == "patch":  # which was made for one size
        return float(run.settings.attacks[0].settings["area"])
    half, budgets = Tally.of(run).halfway(), [point.eps for point in run.curve]
    if half is None:
        return budgets[-1]
    budgets = run.settings.by_chance or budgets  # so that chance and search can be told together
    if run.settings.eps is None and run.settings.norm == "linf" and (span := run.wording.span):
        return math.ceil(half / span * 255 - 1e-3) * span / 255 or span / 255
    return next((eps for eps in budgets if half <= at_most(eps)), half)
