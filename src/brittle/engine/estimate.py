"""What the images that are done show so far, at a cost that follows the new ones alone."""

import math
from bisect import insort
from collections.abc import Sequence

from brittle.engine.findings import about_accuracy
from brittle.engine.job import Job
from brittle.engine.journal import Journal
from brittle.runs.curves import Tally
from brittle.runs.schema import ImageRecord

_EARLY_LOOK = 48  # images by which to warn of a model that only guesses


class Estimate:
    """Over the work that is done without a gap, whoever did it: that is a fair sample."""

    def __init__(self, job: Job, journal: Journal) -> None:
        self._job, self._journal = job, journal
        self.done = 0
        self._settled = self._passes = self._correct = 0
        self._distances: list[float] = []  # in rising order
        self._first: list[ImageRecord] = []

    def catch_up(self) -> None:
        for part in self._journal.parts(range(self._settled, len(self._job))):
            self._add(part.images[self.done - part.start :])  # a cut batch comes twice
            if not part.is_cut:
                self._settled = part.stop
                self._passes += int(part.cost["forwards"] + part.cost["backwards"])

    @property
    def passes_per_image(self) -> float:
        return self._passes / max(1, self._settled)

    def __str__(self) -> str:
        job, wording, distances = self._job, self._job.threat.wording(), self._distances
        if job.budgets and self.done:
            share = self._correct / self.done
            return f"accuracy so far {share:.1%} at {wording.short(job.budgets[-1])}"
        if not distances:
            return ""
        middle = (distances[len(distances) // 2] + distances[(len(distances) - 1) // 2]) / 2
        if middle == math.inf:
            return "half or more have held so far"
        return f"median distance so far {wording.long(middle)}"

    def _add(self, images: Sequence[ImageRecord]) -> None:
        job, tally = self._job, Tally(images, self._job.settings)
        self.done += len(images)
        if job.budgets:
            self._correct += sum(tally.correct(job.budgets[-1]))
        else:
            for image in images:
                if image.is_eligible and not math.isnan(distance := tally.distance(image)):
                    insort(self._distances, distance)
        self._look_early(images)

    def _look_early(self, images: Sequence[ImageRecord]) -> None:
        job, enough = self._job, min(_EARLY_LOOK, self._job.at_once)
        if len(self._first) >= enough:
            return
        self._first += images
        if len(self._first) >= enough and self.done < len(job):
            for finding in about_accuracy(job, self._first):
                job.reporter.say(f"So far: {finding}")
