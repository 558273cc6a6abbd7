"""Attacking a photograph at its own size, through the model's resize and crop."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from brittle.attacks import MinimalAttack
from brittle.attacks.grid import search_grid
from brittle.attacks.oracle import Oracle
from brittle.data.decode import to_picture
from brittle.data.preprocessing import Preprocessing
from brittle.errors import BrittleError
from brittle.evaluation.exhibits import picture, viewable
from brittle.evaluation.job import clean_records
from brittle.evaluation.pngs import write_verified
from brittle.evaluation.subject import Subject
from brittle.evaluation.survey import Aim, survey
from brittle.evaluation.verifier import judge
from brittle.models.classifier import Classifier
from brittle.names import file_name
from brittle.results.schema import Example, ImageRecord, Outcome, Picture
from brittle.results.store import Pixels
from brittle.threats import Threat

MOST_PHOTO_PIXELS = 50_000_000  # the attack holds some twenty float copies
# A lead, as a share of the logits' scale, that survives another library's resize.
_CUSHION = 0.02


class ThroughPreprocessing(nn.Module):
    """Whole photographs in. If `exact`, the values are those of the real 8-bit pipeline."""

    def __init__(
        self, module: nn.Module, preprocessing: Preprocessing, threat: Threat, *, exact: bool
    ) -> None:
        super().__init__()
        self.module, self.preprocessing, self.threat, self.exact = (
            module,
            preprocessing,
            threat,
            exact,
        )

    def forward(self, x: Tensor) -> object:
        if not self.exact:
            return self.module(self._smooth(x))
        pictures = map(to_picture, self.threat.to_levels(x.detach().float()))
        real = self.threat.from_levels(torch.stack([*map(self.preprocessing, pictures)])).to(x)
        if x.requires_grad:
            smooth = self._smooth(x)
            real = real + (smooth - smooth.detach())
        return self.module(real)

    def _smooth(self, x: Tensor) -> Tensor:
        if (size := self.preprocessing.size) is None:
            return x
        resized = self.preprocessing.resized(*x.shape[2:])
        mode = (
            "bicubic" if self.preprocessing.interpolation in ("bicubic", "lanczos") else "bilinear"
        )
        top, left = self.preprocessing.corner(*resized)
        whole = F.interpolate(x.float(), resized, mode=mode, antialias=True).to(x)
        return whole[..., top : top + size[0], left : left + size[1]].clamp(
            self.threat.low, self.threat.high
        )


def at_own_size(
    classifier: Classifier,
    steps: Preprocessing,
    threat: Threat,
    shape: tuple[int, ...],
    exact: bool,
) -> Classifier:
    module = ThroughPreprocessing(classifier.module, steps, threat, exact=exact)
    return replace(classifier, module=module, shape=shape, channels_last=False)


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
    whole = Preprocessing(channels=preprocessing.channels)
    photo = subject.samples.take([position]).pixels(whole, subject.model.bounds)
    shape, x = tuple(photo.shape[1:]), photo.flatten(1).to(examined.trusted.device)
    real = at_own_size(examined.trusted, preprocessing, threat, shape, exact=True)
    smooth = at_own_size(examined.fast, preprocessing, threat, shape, exact=False)
    stepped = at_own_size(examined.fast, preprocessing, threat, shape, exact=True)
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
    rows, name = clean.rows.at(torch.inf), _file_name(subject, position)
    (file,) = write_verified(real, threat, rows, on_grid.best.x, folder, [name], [name], False)
    if file is None:
        return PhotoResult(record)
    record.file, record.outcomes = file, [Outcome(example=Example(**file.model_dump()))]
    verdict = judge(real, threat, rows, on_grid.best.x)
    pair = viewable(threat, shape, x[0], on_grid.best.x[0])
    return PhotoResult(record, picture(position, file.distance, verdict), pair)


def thinned_pair(pair: tuple[Pixels, Pixels]) -> tuple[Pixels, Pixels]:
    """Every n-th pixel, which is enough for the report and does not average the change away."""
    stride = 1 + max(pair[0].shape) // 1024
    return pair[0][::stride, ::stride].copy(), pair[1][::stride, ::stride].copy()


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
