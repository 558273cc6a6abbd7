"""Decoding the next batch's files while an accelerator works on this one."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from torch import Tensor

from brittle.data.decode import own_pixel_limit
from brittle.data.readers import FileReader
from brittle.engine.job import Job
from brittle.engine.memory import Memory

Expect = Callable[[range], None]  # takes the steps that will probably come next


class _ReadAhead(Memory):
    def __init__(self, job: Job, pool: ThreadPoolExecutor) -> None:
        self._job, self._pool = job, pool
        self._batches: dict[tuple[int, ...], Future[Tensor]] = {}

    def expect(self, steps: range) -> None:
        job = self._job
        samples = job.images(job.order[steps.start : steps.stop])
        self._batches = dict(list(self._batches.items())[-1:])  # the one that is about to be used
        reading = self._pool.submit(samples.pixels, job.preprocessing, job.model.bounds)
        self._batches[tuple(samples.keys)] = reading

    def recall(self, keys: Sequence[int], work: Callable[[list[int]], Tensor]) -> Tensor:
        reading = self._batches.pop(tuple(keys), None)
        return reading.result() if reading else work(list(range(len(keys))))


@contextmanager
def reading_ahead(job: Job) -> Iterator[tuple[Job, Expect]]:
    """A CPU has no cores to spare for it, and a check keeps its pixels anyway."""
    has_files = isinstance(job.samples.reader, FileReader)
    if job.scorer.device.type == "cpu" or job.known_pixels or not has_files:
        yield job, lambda _: None
        return
    # Readers in two threads would put Pillow's global limit back in the wrong order.
    with own_pixel_limit(), ThreadPoolExecutor(1) as pool:
        ahead = _ReadAhead(job, pool)
        yield replace(job, known_pixels=ahead), ahead.expect
