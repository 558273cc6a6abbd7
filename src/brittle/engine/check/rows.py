"""Running the rows of a check, in turn and within one time limit."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from brittle.config import Config, ModelOptions
from brittle.engine import pngs
from brittle.engine.check.plan import Planned
from brittle.engine.control import add_noise_control
from brittle.engine.findings import add_about_attacks, add_about_data
from brittle.engine.job import Job
from brittle.engine.journal import MANIFEST
from brittle.engine.opening import open_job, reopened
from brittle.engine.pictures import add_pictures
from brittle.engine.pipeline import run_job
from brittle.engine.stages import Stages
from brittle.engine.whereabouts import Whereabouts, remember
from brittle.files import writing_to
from brittle.invocation import Call
from brittle.progress import Reporter
from brittle.runs.check.card import ROWS
from brittle.runs.schema import Run
from brittle.runs.store import is_finished

_WORTH_ANOTHER_ROUND = 3.0  # seconds


def run_rows(job: Job, plan: Sequence[Planned], call: Call) -> Iterator[tuple[Planned, Run]]:
    """Each row gets its share of the time, and those that were cut short get what is left over.

    Stored rows are always replayed, and every call gets further than the last.
    """
    todo = [planned for planned in plan if not planned.row.left_out]
    is_first_round, has_moved = True, False
    while todo and (is_first_round or _seconds_left(job) > _WORTH_ANOTHER_ROUND):
        for place, planned in enumerate(todo):
            folder = _folder(job, planned)
            is_stored = is_first_round and (folder / MANIFEST).exists()
            if _seconds_left(job) <= 0 and has_moved and not is_stored:
                continue
            has_moved |= not is_finished(folder)
            share = _cost(job, planned) / sum(_cost(job, later) for later in todo[place:])
            yield planned, _run_row(job, planned, share * _seconds_left(job), call)
        todo = [planned for planned in todo if not is_finished(_folder(job, planned))]
        is_first_round = False


def _run_row(base: Job, planned: Planned, seconds: float, call: Call) -> Run:
    folder, samples = _folder(base, planned), base.samples.first_drawn(planned.sample)
    config = replace(
        base.config,
        **planned.options,
        data=samples,
        eps=list(planned.row.settings.values()),
        out=folder,
        time=None if seconds == math.inf else max(seconds, 1e-3),
        pictures=1,
    )
    stages = Stages(
        "evaluate",
        after=[add_about_data, add_about_attacks, add_noise_control, add_pictures],
        save=pngs.save_examples if config.save_images else None,
        resumes=True,
    )
    reporter = base.reporter.about(planned.row.name)
    with (
        _asked_afresh(base, config, reporter)
        if config.queries
        else nullcontext(reopened(base, config, folder, reporter)) as job,
        writing_to(folder, MANIFEST, is_done=is_finished),
    ):
        run = run_job(replace(job, shows_weakest=True), stages, call)
    if config.save_images:
        remember(run, Whereabouts(base.model.recipe, samples.path))
    return run


def _asked_afresh(base: Job, config: Config, reporter: Reporter) -> AbstractContextManager[Job]:
    """An outsider pays for a preflight too. The model has had its options already."""
    defaults = vars(ModelOptions())
    assert config.out
    return open_job(replace(config, model=base.model, **defaults), Path(config.out), reporter)


def _folder(job: Job, planned: Planned) -> Path:
    return job.folder / ROWS / planned.row.name


def _cost(job: Job, planned: Planned) -> float:
    return planned.passes * min(len(job), planned.sample or len(job))


def _seconds_left(job: Job) -> float:
    return job.deadline - time.perf_counter()
