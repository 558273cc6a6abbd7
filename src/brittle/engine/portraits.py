"""Small pictures of the images that a report names: clean errors, and the most fragile."""

from collections.abc import Iterator, Sequence

from brittle.engine.job import Job
from brittle.engine.pictures import viewable
from brittle.runs.curves import Tally
from brittle.runs.fragility import clean_errors, falls_at, worth_a_portrait
from brittle.runs.schema import Run
from brittle.runs.store import Pixels, write_portraits


def add_portraits(job: Job, run: Run) -> None:
    """Only a report needs them."""
    if job.config.out is not None:
        write_portraits(job.folder, portraits(job, run, list(falls_at(run))))


def portraits(job: Job, run: Run, fragile: Sequence[int]) -> Iterator[tuple[str, Pixels]]:
    tally = Tally.of(run)
    for position in [*worth_a_portrait(run, clean_errors(run)), *worth_a_portrait(run, fragile)]:
        origin = job.pixels([position])
        yield str(position), viewable(job, origin)
        if (example := tally.closest(run.images[position])) and example.parameters:
            changed = job.threat.render(origin, origin.new_tensor([example.parameters]))
            yield f"{position}-changed", viewable(job, changed)
