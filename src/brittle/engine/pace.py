"""How many images are attacked together, and when to stop.

Rounding differs between batch sizes, so the planned batches never depend on the clock, nor on how
many images come after them. The clock can only cut one short, and the next call that has the time
does that one again whole.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from brittle.engine.job import Job
from brittle.engine.journal import Part

_FIRST_SHARE = 1 / 32  # of a model batch
# A model batch is sized to memory, so on a CPU a pass over it takes about 0.2 s. Where it holds
# this many images, each is cheap, and smaller batches would only add the attack's overhead.
_FAST_FROM = 32
_MODEL_BATCHES_OF_WORK = 24  # in one batch of a slow model
_FORESIGHT = 4  # new images for each that has been timed, since the first may have been easy


class Batch(NamedTuple):
    steps: range
    is_cut: bool  # by the clock


def plan_shares(job: Job, workers: int) -> list[range]:
    """What a worker claims at a time. On a CPU they start small, for an early estimate."""
    largest = min(job.at_once, math.ceil(len(job) / workers))
    first = math.ceil(_FIRST_SHARE * job.model_batch) if job.sample.is_cpu else largest
    size = job.config.batch_size or first
    # Each share pays for the attack's late rounds, which on a cheap model are most of its time.
    growth = max(2, int(2 * _FIRST_SHARE * job.model_batch))
    shares, start = [], 0
    while start < len(job):
        size = min(size, largest)
        shares.append(range(start, min(start + size, len(job))))
        start, size = start + size, growth * size
    return shares


@dataclass
class Clock:
    """Tells from the speed so far how many more images there is time for."""

    deadline: float
    images: int = 0
    seconds: float = 0.0

    def note(self, part: Part) -> None:
        self.images += len(part.images)
        self.seconds += part.cost["seconds"]

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.deadline - time.perf_counter())

    def room(self) -> float:
        if self.deadline == math.inf:
            return math.inf
        return self.seconds_left * self.images / self.seconds if self.seconds else 0

    def foresight(self) -> float:
        """How many new images that speed can be trusted for."""
        return math.inf if self.deadline == math.inf else max(1, _FORESIGHT * self.images)


class Pace:
    """Chooses one worker's batches."""

    def __init__(self, job: Job, workers: int, clock: Clock) -> None:
        self._clock, self._model_batch = clock, job.model_batch
        is_slow = job.scorer.device.type == "cpu" and job.model_batch < _FAST_FROM
        # Among several workers, the passes so far would depend on who is quicker.
        self._splits_shares = is_slow and workers == 1 and job.config.batch_size is None
        self._last: Batch | None = None
        self._has_stopped = False

    def next_batch(
        self, share: range, stored: Sequence[Part], passes_per_image: float
    ) -> Batch | None:
        """None if `share` is done or the time is up. The batch may replace parts that were cut."""
        done = stored[-1].stop if stored else share.start
        if self._has_stopped or done == share.stop:
            return None
        settled = max((part.stop for part in stored if not part.is_cut), default=share.start)
        size = self._size(passes_per_image) or len(share)
        planned = range(settled, min(share.stop, max(settled + size, done + 1)))
        room = max(self._clock.room(), 0 if self._last else 1)  # every call does an image
        furthest = min(planned.stop, done + self._clock.foresight())
        if room >= len(planned) and furthest == planned.stop:
            start = settled
        elif self._last and self._last.is_cut:
            start = self._last.steps.start  # one cut alone is the very batch that --limit makes
        else:
            start = done
        stop = int(min(start + room, furthest))
        self._has_stopped = stop <= done
        self._last = None if self._has_stopped else Batch(range(start, stop), stop < planned.stop)
        return self._last

    def _size(self, passes_per_image: float) -> int | None:
        """A few seconds' worth of images, where a whole share could take minutes."""
        if not self._splits_shares or not passes_per_image:
            return None
        return max(1, int(_MODEL_BATCHES_OF_WORK * self._model_batch / passes_per_image))
