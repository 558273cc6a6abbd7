"""`brittle.patch`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import torch

from brittle.api._shared import model_for, writing_to
from brittle.attacks.patch import SHAPES, PatchTraining
from brittle.budgets import parse_share
from brittle.data.labels import LabelMap
from brittle.data.sources import Data, open_parts
from brittle.errors import BrittleError, unknown
from brittle.evaluation import findings
from brittle.evaluation.normalisation import about_normalisation
from brittle.evaluation.patching import Trials, random_like, train_patch
from brittle.evaluation.provenance import Cost, provenance
from brittle.evaluation.subject import isolated, open_subject
from brittle.files import PathLike, require_free
from brittle.invocation import describe_call
from brittle.models.loading import ModelOptions, ModelSpec
from brittle.progress import Reporter
from brittle.result import Result
from brittle.results.curves import Tally
from brittle.results.schema import AttackInfo, Run, Settings
from brittle.results.store import write_gallery, write_run
from brittle.threats import make_threat
from brittle.workers import Workers

_MOST_AREA = 0.4
_AREA_MULTIPLES = (0, 0.25, 0.5, 1, 1.5)
_TRIALS = 200  # few images get several placements each, to reach about this many


def patch(
    model: ModelSpec,
    data: Data,
    *,
    target: int | str,
    out: PathLike,
    area: float | str = 0.1,
    shape: str = "round",
    steps: int = 400,
    limit: int = 500,
    seed: int = 0,
    batch_size: int | None = None,
    label_map: LabelMap | None = None,
    skip_unreadable: bool = False,
    device: str | torch.device | None = None,
    progress: bool | None = None,
    **model_options: Unpack[ModelOptions],
) -> Result:
    """Train one patch that makes `model` say `target`, wherever it is put on whatever image.

    It covers the share `area` of an image. The saved `patch.png` is scored on up to `limit`
    held-out images at several sizes, beside a random patch; in the result, ε is the area.
    """
    command = describe_call(patch, locals())
    began, folder, reporter, share = (
        time.perf_counter(),
        Path(out),
        Reporter(progress),
        parse_share(area),
    )
    if shape not in SHAPES:
        raise unknown("shape", shape, SHAPES)
    if not 0 < share <= _MOST_AREA or steps < 1:
        raise BrittleError(f"Use an area above 0 and up to {_MOST_AREA:.0%}, and 1 step or more.")
    require_free(folder)
    training, held_out = open_parts(data, reporter, skip_unreadable)
    loaded, recipe = model_for(model, training, model_options), PatchTraining(share, shape, steps)
    with isolated(loaded, device, seed) as place:
        seen, unseen = (
            open_subject(loaded, part, place, seed, label_map=label_map, batch_size=batch_size)
            for part in (training, held_out.limited(limit, 0))
        )
        unseen = replace(unseen, examined=seen.examined)
        index, threat = seen.classes.require(target), make_threat("l0", loaded.bounds)
        aim, target_name = unseen.aim(index)
        areas = [round(share * multiple, 10) for multiple in _AREA_MULTIPLES]
        repeats = max(1, min(8, _TRIALS // len(unseen.samples)))
        with writing_to(folder, Workers()):
            learnt = train_patch(seen, recipe, index, threat, seed, folder, reporter)
            trials = Trials(unseen, [learnt, random_like(learnt, seed)], areas, threat)
            trials.run(aim, repeats, seed, reporter)
            described = AttackInfo(
                label="patch", settings={k: str(v) for k, v in vars(recipe).items()}
            )
            settings = Settings(
                norm="area",
                bounds=loaded.bounds,
                eps=areas,
                attacks=[described, AttackInfo(label="random patch")],
                target=target_name,
                seed=seed,
                pointwise=True,
            )
            series, control = (Tally(trials.records, settings, i).series(areas) for i in (0, 1))
            for record in trials.records:
                del record.outcomes[1:]
            once_each = list({record.name: record for record in trials.records}.values())
            run = Run(
                kind="patch",
                curve=series.curve,
                findings=[
                    *findings.about_model(seen.examined),
                    *about_normalisation(unseen),
                    *findings.about_data(unseen, once_each),
                ],
                notes=[
                    f"The patch was trained on {len(training):,} images, and tested on "
                    f"{len(once_each):,} others in {repeats} fresh placements each.",
                    *findings.notes_on_model(seen),
                ],
                settings=settings.model_copy(update={"attacks": [described]}),
                model=unseen.model_info(),
                data=unseen.data_info(),
                provenance=provenance(command, place, Cost.since(seen, began)),
                series=[series],
                control=control,
                repeats=repeats,
                gallery=trials.pictures,
                images=trials.records,
            )
            write_gallery(folder, [item.image for item in trials.pictures], trials.pairs)
            write_run(folder, run)
            (result := Result(run, folder)).report()
    return result
