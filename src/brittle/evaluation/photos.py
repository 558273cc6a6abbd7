"""Attacking a photograph at its own size, through the model's resize and crop."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from brittle.attacks import MinimalAttack
from brittle.attacks.grid import search_grid
from brittle.attacks.oracle import Oracle, Rows
from brittle.data.decode import to_picture
from brittle.data.preprocessing import Preprocessing, to_levels
from brittle.errors import BrittleError
from brittle.evaluation.canvas import Canvas, at_own_size
from brittle.evaluation.job import clean_records
from brittle.evaluation.pngs import write_verified
from brittle.evaluation.subject import Subject
from brittle.evaluation.survey import Aim, survey
from brittle.names import file_name
from brittle.results.schema import Example, ImageRecord, Outcome, Picture, SavedFile
from brittle.results.store import Pixels
from brittle.threats import Threat

MOST_PHOTO_PIXELS = 50_000_000
# A lead, as a share of the logits' scale, that survives another library's resize.
_CUSHION = 0.02


@dataclass(frozen=True)
class PhotoResult:
    record: ImageRecord
    picture: Picture | None = None
    pair: tuple[Pixels, Pixels] | None = None


def attack_photo(
    subject: Subject,
    position: int,
    aim: Aim,
    attack: MinimalAttack,
    threat: Threat,
    seed: int,
    folder: Path,
) -> PhotoResult:
    """Find the smallest 8-bit change that meets the goal, and write it as a PNG."""
    examined, preprocessing = subject.examined, subject.model.preprocessing
    canvas = Canvas(_whole_picture(subject, position), preprocessing, threat)
    x = canvas.start.flatten()[None].to(examined.trusted.device)
    real = canvas.classifier(examined.trusted, exact=True)
    smooth = canvas.classifier(examined.fast, exact=False)
    stepped = canvas.classifier(examined.fast, exact=True)
    real.meter.batch_size = max(1, min(real.meter.batch_size, 2**22 // x.numel()))
    clean = survey(real, real, x, aim[position : position + 1], seed, gradient=False)
    (record,) = clean_records(subject, [position], clean)
    if not record.is_eligible:
        return PhotoResult(record)
    cushion = _CUSHION * real.scale
    oracle = Oracle(smooth, threat, clean.rows, cushion=cushion)
    # No file can be closer than the least budget on the grid, so the search may stop there.
    attack.minimise(oracle, clean.rows.at(threat.grid_budget(clean.rows.eps)))
    record.outcomes = [Outcome()]
    if oracle.best.distance.isinf().all():
        return PhotoResult(record)
    on_grid = Oracle(stepped, threat, clean.rows, cushion=cushion)
    search_grid(on_grid, clean.rows.at(oracle.best.distance), oracle.best.x, may_grow=True)
    attacked = canvas.painted(on_grid.best.x[0])
    file = _write(subject, canvas, attacked, clean.rows, _file_name(subject, position), folder)
    if file is None:
        return PhotoResult(record)
    record.file, record.outcomes = file, [Outcome(example=Example(**file.model_dump()))]
    shown = Picture(image=position, eps=file.distance, success=True, **file.model_dump())
    return PhotoResult(record, shown, (_thinned(canvas.photo), _thinned(attacked)))


def _whole_picture(subject: Subject, position: int) -> Image.Image:
    whole = Preprocessing(channels=subject.model.preprocessing.channels)
    return to_picture(subject.samples.take([position]).pixels(whole, (0, 255))[0])


def _write(
    subject: Subject, canvas: Canvas, attacked: Image.Image, rows: Rows, name: str, folder: Path
) -> SavedFile | None:
    """The verdict is on the whole file, and owes nothing to the canvas."""
    threat, shape = canvas.threat, tuple(to_levels(attacked).shape)
    origin, x = (
        threat.from_levels(to_levels(picture).flatten()[None]).to(rows.origin)
        for picture in (canvas.photo, attacked)
    )
    judged = at_own_size(subject.examined.trusted, canvas.preprocessing, threat, shape)
    rows = replace(rows, origin=origin).at(torch.inf)
    return write_verified(judged, threat, rows, x, folder, [name], [name], False)[0]


def _thinned(picture: Image.Image) -> Pixels:
    """Every n-th pixel, which is enough for the report and does not average the change away."""
    stride = 1 + max(picture.size) // 1024
    return np.atleast_3d(np.asarray(picture))[::stride, ::stride].astype(np.float32) / 255


def require_manageable(subject: Subject) -> None:
    samples = subject.samples
    for item in samples.items:
        ((_, height, width),) = samples.reader.shapes([item.key])
        if height * width > MOST_PHOTO_PIXELS:
            raise BrittleError(
                f"{item.name} has {height * width:,} pixels, and `attack` takes up to "
                f"{MOST_PHOTO_PIXELS:,}. Scale it down first."
            )


def _file_name(subject: Subject, position: int) -> str:
    stems = [file_name(Path(item.name).stem) for item in subject.samples.items]
    stem = stems[position]
    is_shared = [other.casefold() for other in stems].count(stem.casefold()) > 1
    return f"{position + 1}-{stem}.png" if is_shared else f"{stem}.png"
