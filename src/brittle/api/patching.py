"""`brittle.patch`: train a patch on some images, and evaluate its saved file on others."""

from dataclasses import replace
from functools import lru_cache
from numbers import Integral
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from brittle.api.evaluation import run_and_report
from brittle.api.result import Result
from brittle.attacks.patch import UniversalPatch
from brittle.budgets import parse_budget
from brittle.config import Config, PatchConfig, configured
from brittle.data.decode import encode_png
from brittle.data.preprocessing import to_levels
from brittle.data.sources import open_parts, parts_of
from brittle.engine.control import add_control
from brittle.engine.findings import add_about_data
from brittle.engine.job import Job
from brittle.engine.opening import open_job
from brittle.engine.pictures import add_pictures
from brittle.engine.portraits import add_portraits
from brittle.engine.stages import Stages
from brittle.errors import BrittleError, unknown
from brittle.files import require_free, write_whole, writing_to
from brittle.invocation import describe_call
from brittle.names import counted
from brittle.progress import Reporter
from brittle.randomness import fork, shuffled, uniform
from brittle.runs.schema import Run
from brittle.runs.store import PATCH
from brittle.threats.patch import SHAPES, Patch

_MOST_AREA = 0.4
_AREA_MULTIPLES = (0, 0.25, 0.5, 1, 1.5)
_TRIALS = 200  # few images get several placements each, to reach about this many
_CACHED_BYTES = 2**29


@configured(PatchConfig)
def patch(config: PatchConfig) -> Result:
    """Train one patch that makes `model` say `target`, wherever it is put on whatever image.

    It covers the share `area` of an image. The saved `patch.png` is scored on up to `limit`
    held-out images at several sizes, beside a random patch; in the result, ε is the area.
    """
    folder, reporter = Path(config.out), Reporter(config.progress)
    attack = UniversalPatch(parse_budget(config.area), config.shape, config.steps)
    if attack.shape not in SHAPES:
        raise unknown("shape", attack.shape, SHAPES)
    if not 0 < attack.area <= _MOST_AREA:
        raise BrittleError(f"Use an area above 0 and up to {_MOST_AREA:.0%}.")
    if not isinstance(config.target, str | Integral):
        raise BrittleError("A patch forces one class. Give its name or number as the target.")
    require_free(folder)
    training, held_out = open_parts(parts_of(config.data), reporter, config.skip_unreadable)
    held_out = held_out.limited(config.limit, 0)
    repeats = max(1, min(8, _TRIALS // len(held_out)))
    held_out = held_out.noting(
        f"The patch was trained on {counted(len(training), 'image')}, and tested on "
        f"{counted(len(held_out), 'other')} in {counted(repeats, 'fresh placement')} each."
    )
    on_training = Config.like(
        config,
        data=training,
        threat=Patch(attack.shape),
        attack=attack,
        eps=[round(attack.area * multiple, 10) for multiple in _AREA_MULTIPLES],
        pointwise=True,
        keep_examples=False,
    )
    with open_job(on_training, folder, reporter, may_ask=False) as job, writing_to(folder):
        threat = job.threat
        assert isinstance(threat, Patch)
        sticker = _train(job, attack, threat, job.classes.require(config.target))
        key = fork(torch.zeros(1, dtype=torch.int32), "control", config.seed)
        noise = uniform(key, sticker[:-1].numel()).view_as(sticker[:-1])

        def add_random_patch(job: Job, run: Run) -> None:
            control = replace(job, threat=threat.showing(torch.cat([noise, sticker[-1:]])))
            add_control(control, run, attack, "random patch", range(len(job)))

        test = replace(job, samples=held_out, threat=threat.showing(sticker), repeats=repeats)
        stages = Stages(
            "patch", after=[add_about_data, add_random_patch, add_pictures, add_portraits]
        )
        return run_and_report(test, stages, describe_call("patch", config))


def _train(job: Job, attack: UniversalPatch, threat: Patch, target: int) -> Tensor:
    """The patch as it reads back from its file."""
    labels, seed = job.given.labels, job.config.seed
    usable = [i for i in shuffled(len(job), seed) if labels is None or labels[i] != target]
    if not usable:
        raise BrittleError("Every training image is of the target class. Add other classes.")

    @lru_cache(_CACHED_BYTES // job.sample[0].nbytes)
    def image(position: int) -> Tensor:
        return job.pixels([position])

    def batch(step: int, count: int) -> Tensor:
        return torch.cat([image(usable[(step * count + i) % len(usable)]) for i in range(count)])

    with job.reporter.task("Training the patch", attack.steps) as update:
        sticker = attack.train(job.guide, threat, target, batch, seed, update)
    write_whole(job.folder / PATCH, encode_png(sticker * 255))
    with Image.open(job.folder / PATCH) as saved:
        return to_levels(saved) / 255
