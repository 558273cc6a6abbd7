"""Training a patch on some images, and scoring its saved file on others."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from brittle.attacks.oracle import Rows
from brittle.attacks.patch import PatchTraining, place
from brittle.data.decode import encode_png
from brittle.data.preprocessing import to_levels
from brittle.errors import BrittleError
from brittle.evaluation.exhibits import picture, viewable
from brittle.evaluation.job import clean_records
from brittle.evaluation.subject import Subject
from brittle.evaluation.survey import Aim, survey
from brittle.evaluation.verifier import classes_by_row, judge
from brittle.files import write_whole
from brittle.progress import Reporter
from brittle.randomness import fork, shuffled, uniform
from brittle.results.schema import ImageRecord, Outcome, Picture
from brittle.results.store import PATCH, Pixels
from brittle.threats import Threat

_CACHED_BYTES = 2**29
_PICTURES = 6


def train_patch(
    subject: Subject,
    training: PatchTraining,
    target: int,
    threat: Threat,
    seed: int,
    folder: Path,
    reporter: Reporter,
) -> Tensor:
    """The patch as it reads back from its file."""
    labels = subject.labels or [-1] * len(subject.samples)
    usable = [i for i in shuffled(len(labels), seed) if labels[i] != target]
    if not usable:
        raise BrittleError("Every training image is of the target class. Add other classes.")

    @lru_cache(_CACHED_BYTES // subject.pixels([0]).nbytes)
    def image(position: int) -> Tensor:
        return subject.pixels([position])

    def batch(step: int, count: int) -> Tensor:
        return torch.cat([image(usable[(step * count + i) % len(usable)]) for i in range(count)])

    with reporter.task("Training the patch", training.steps) as update:
        patch = training.run(subject.examined.fast, threat, target, batch, seed, update)
    write_whole(folder / PATCH, encode_png(patch * 255))
    with Image.open(folder / PATCH) as saved:
        return to_levels(saved).to(patch.device) / 255


def random_like(patch: Tensor, seed: int) -> Tensor:
    key = fork(torch.zeros(1, dtype=torch.int32, device=patch.device), "control", seed)
    return torch.cat([uniform(key, patch[:-1].numel()).view_as(patch[:-1]), patch[-1:]])


class Trials:
    """One record per image and placement, with one outcome per patch.

    Every patch gets the same placements, which training has not used. The first is pictured.
    """

    def __init__(
        self, subject: Subject, patches: Sequence[Tensor], areas: Sequence[float], threat: Threat
    ) -> None:
        self.subject, self.patches, self.areas, self.threat = subject, patches, areas, threat
        self.records: list[ImageRecord] = []
        self.pictures: list[Picture] = []
        self.pairs: list[tuple[Pixels, Pixels]] = []

    def run(self, aim: Aim, repeats: int, seed: int, reporter: Reporter) -> None:
        subject, model = self.subject, self.subject.examined.trusted
        order = subject.samples.across_classes(len(subject.samples), seed)
        with reporter.task("Testing the patch", len(order)) as update:
            for start in range(0, len(order), step := model.meter.batch_size):
                positions = order[start : start + step]
                x, chosen = subject.pixels(positions), aim[torch.tensor(positions)]
                clean = survey(subject.examined.fast, model, x, chosen, seed, gradient=False)
                rows = clean.rows[clean.eligible].at(torch.inf)
                for repeat in range(repeats):
                    numbers = (len(self.records) + rows.image).tolist()
                    self.records += clean_records(subject, positions, clean)
                    for patch in self.patches if numbers else []:
                        is_shown = repeat == 0 and patch is self.patches[0]
                        self._try(patch, rows, fork(rows.key, "test", repeat), numbers, is_shown)
                update(start + len(positions))

    def _try(
        self, patch: Tensor, rows: Rows, keys: Tensor, numbers: list[int], is_shown: bool
    ) -> None:
        model, columns = self.subject.examined.trusted, []
        images = rows.origin.view(-1, *model.image_shape)
        room = is_shown * (_PICTURES - len(self.pictures) // len(self.areas))
        for area in self.areas:
            sizes = torch.full_like(rows.eps, area)
            x = place(patch.to(images), images, sizes, keys, self.threat) if area else images
            columns.append(verdict := judge(model, self.threat, rows, x.flatten(1)))
            for row, number in enumerate(numbers[:room]):
                self.pictures.append(picture(number, area, verdict[row : row + 1]))
                self.pairs.append(viewable(self.threat, model.image_shape, images[row], x[row]))
        for number, classes in zip(numbers, classes_by_row(columns), strict=True):
            self.records[number].outcomes.append(Outcome(classes=classes))
