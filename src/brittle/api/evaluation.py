"""`brittle.evaluate`, and what `attack_photos` and `patch` share with it."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from brittle.api.result import Result, load_run
from brittle.config import Config, configured
from brittle.engine import pngs
from brittle.engine.control import add_noise_control
from brittle.engine.findings import add_about_attacks, add_about_data
from brittle.engine.job import Job
from brittle.engine.journal import MANIFEST, Journal
from brittle.engine.opening import open_job
from brittle.engine.pictures import add_pictures
from brittle.engine.pipeline import run_job
from brittle.engine.portraits import add_portraits
from brittle.engine.stages import Stages
from brittle.engine.whereabouts import Whereabouts, remember
from brittle.files import require_free, writing_to
from brittle.invocation import Call, describe_call
from brittle.progress import Reporter
from brittle.runs.store import is_finished
from brittle.workers import place_in_torchrun


@configured(Config)
def evaluate(config: Config) -> Result:
    """Attack `model` on `data`, verify every example, and return what was found.

    `data` is `(images, labels)` with pixels in [0, 1], a path, a Dataset or a DataLoader.
    `eps` is one budget or several, such as `[0, "2/255", 0.05]`; None finds each image's
    smallest perturbation. With `out`, a run folder and its report are written there, and the
    same call resumes a stopped run. With `time`, such as "2m", it stops after that long and
    reports on a fair sample. docs/library.md describes every argument.
    """
    command = describe_call("evaluate", config)
    if config.out is None:
        scratch = TemporaryDirectory(prefix="brittle-")
        folder, rank, workers = Path(scratch.name), 0, 1
    else:
        scratch, folder = None, Path(config.out)
        require_free(folder, MANIFEST)
        rank, workers = place_in_torchrun() if config.distributed else (0, 1)
    stages = Stages(
        "evaluate",
        after=[add_about_data, add_about_attacks, add_noise_control, add_pictures, add_portraits],
        save=pngs.save_examples if config.save_images else None,
        resumes=not scratch,
    )
    with open_job(config, folder, Reporter(config.progress if rank == 0 else False)) as job:
        if config.save_images:
            pngs.require_savable(job)
        with writing_to(folder, MANIFEST, alone=workers == 1, is_done=is_finished):
            if scratch:
                return Result(run_job(job, stages, command), folder, scratch)
            return run_and_report(job, stages, command, workers)


def run_and_report(job: Job, stages: Stages, command: Call, workers: int = 1) -> Result:
    result = Result(run_job(job, stages, command, workers), job.folder)
    is_shared = workers > 1 and result.run.stopped  # so a late worker may still add to it
    with Journal(job.folder).turn() if is_shared else nullcontext():
        result = load_run(job.folder) if is_shared else result
        result.report()
    remember(result.run, Whereabouts(job.model.recipe, job.samples.path))
    return result
