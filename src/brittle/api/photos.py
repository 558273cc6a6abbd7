"""`brittle.attack_photos`, the library's side of `brittle attack`."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import torch

from brittle.api._shared import model_for, writing_to
from brittle.attacks import Auto
from brittle.budgets import parse_norm
from brittle.data.sources import open_data
from brittle.evaluation import findings
from brittle.evaluation.photos import attack_photo, require_manageable
from brittle.evaluation.provenance import Cost, provenance
from brittle.evaluation.subject import Target, isolated, open_subject
from brittle.evaluation.whereabouts import Whereabouts, remember
from brittle.files import PathLike, require_free
from brittle.invocation import describe_call
from brittle.models.loading import ModelOptions, ModelSpec
from brittle.progress import Reporter
from brittle.report.panels import write_photo_panels
from brittle.result import Result
from brittle.results.curves import Tally
from brittle.results.schema import AttackInfo, Run, Settings
from brittle.results.store import write_gallery, write_run
from brittle.threats import make_threat
from brittle.workers import Workers


def attack_photos(
    model: ModelSpec,
    photos: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    norm: str = "linf",
    target: Target = None,
    effort: str = "standard",
    seed: int = 0,
    device: str | torch.device | None = None,
    progress: bool | None = None,
    **model_options: Unpack[ModelOptions],
) -> Result:
    """Find the smallest change to each photograph that changes the prediction, and save it.

    The PNG files in `out` keep each photograph's size, and fool the model after its own resize
    and crop. No labels are needed.
    """
    command = describe_call(attack_photos, locals())
    began, folder, reporter = time.perf_counter(), Path(out), Reporter(progress)
    norm, attack = parse_norm(norm), Auto(effort)
    require_free(folder)
    samples = open_data(photos).checked(reporter)
    samples = replace(samples, items=[item._replace(label=None) for item in samples.items])
    loaded = model_for(model, samples, model_options)
    with isolated(loaded, device, seed) as place:
        subject = open_subject(loaded, samples, place, seed)
        require_manageable(subject)
        (aim, target_name), threat = subject.aim(target), make_threat(norm, loaded.bounds)
        settings = Settings(
            norm=norm,
            bounds=loaded.bounds,
            eps=None,
            attacks=[AttackInfo(label=attack.label, settings=attack.settings())],
            target=target_name,
            effort=effort,
            seed=seed,
            save_images=True,
        )
        with writing_to(folder, Workers()), reporter.task("Attacking", len(samples)) as update:
            records, gallery, pairs = [], [], []
            for position in range(len(samples)):
                done = attack_photo(subject, position, aim, attack, threat, seed, folder)
                records.append(done.record)
                if done.picture and done.pair:
                    names = subject.classes.short_names
                    write_photo_panels(folder, done.record, names, settings, done.pair)
                    pairs.append(done.pair)
                    gallery.append(done.picture)
                update(position + 1)
            tally = Tally(records, settings)
            budgets = sorted({0.0, *(item.distance for item in gallery)})
            run = Run(
                kind="attack",
                curve=tally.curve(budgets),
                findings=list(findings.about_model(subject.examined)),
                notes=list(findings.notes_on_model(subject)),
                settings=settings,
                model=subject.model_info(),
                data=subject.data_info(),
                provenance=provenance(command, place, Cost.since(subject, began)),
                series=[tally.series(budgets)],
                gallery=gallery,
                images=records,
            )
            write_gallery(folder, [item.image for item in gallery], pairs)
            write_run(folder, run)
            (result := Result(run, folder)).report()
    remember(run, Whereabouts(loaded.recipe, samples.path))
    return result
