"""Training a patch on some images, and scoring its saved file on others."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from brittle.attacks.patch import PatchTraining, place
from brittle.data.decode import encode_png
from brittle.data.preprocessing import to_levels
from brittle.errors import BrittleError
from brittle.evaluation.exhibits import picture, viewable
from brittle.evaluation.job import clean_records
from brittle.evaluation.subject import Subject
from brittle.evaluation.survey import Aim, survey
from brittle.evaluation.verifier import judge
from brittle.files import write_whole
from brittle.progress import Reporter
from brittle.randomness import fork, shuffled, uniform
from brittle.results.schema import ImageRecord, Outcome, Picture
from brittle.results.store import PATCH, Pixels
from brittle.threats import Threat

_CACHED_BYTES = 2**29
_PICTURES = 5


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


@dataclass
class Trials:
    """One record per image and placement, with one outcome per patch."""

    records: list[ImageRecord]
    pictures: list[Picture]
    pairs: list[tuple[Pixels, Pixels]]


def try_patches(
    subject: Subject,
    aim: Aim,
    patches: Sequence[Tensor],
    areas: Sequence[float],
    repeats: int,
    threat: Threat,
    seed: int,
    reporter: Reporter,
) -> Trials:
    """Every patch gets the same placements, none of which training has used."""
    model, trials = subject.examined.trusted, Trials([], [], [])
    order = subject.samples.across_classes(len(subject.samples), seed)
    step = model.meter.batch_size
    with reporter.task("Testing the patch", len(order)) as update:
        for start in range(0, len(order), step):
            positions = order[start : start + step]
            x, chosen = subject.pixels(positions), aim[torch.tensor(positions)]
            clean = survey(subject.examined.fast, model, x, chosen, seed, gradient=False)
            rows = clean.rows[clean.eligible].at(torch.inf)
            for repeat in range(repeats):
                first = len(trials.records)
                trials.records += clean_records(subject, positions, clean)
                numbers = (first + rows.image).tolist()
                keys = fork(rows.key, "test", repeat)
                for patch in patches if numbers else []:
                    shown = 0 if repeat or patch is not patches[0] else _room_for_pictures(trials)
                    outcomes = [Outcome(classes=[], sizes=None) for _ in numbers]
                    for area in areas:
                        placed = _placed(patch, rows.origin, area, keys, threat, model.image_shape)
                        verdict = judge(model, threat, rows, placed)
                        classes = verdict.predicted.where(verdict.answered, -1).tolist()
                        for outcome, guess in zip(outcomes, classes, strict=True):
                            outcome.classes = [
                                *(outcome.classes or []),
                                guess if guess >= 0 else None,
                            ]
                        for row, number in enumerate(numbers[:shown]):
                            trials.pictures.append(picture(number, area, verdict[row : row + 1]))
                            pair = viewable(
                                threat, model.image_shape, rows.origin[row], placed[row]
                            )
                            trials.pairs.append(pair)
                    for number, outcome in zip(numbers, outcomes, strict=True):
                        trials.records[number].outcomes.append(outcome)
            update(start + len(positions))
    return trials


def _room_for_pictures(trials: Trials) -> int:
    return _PICTURES - len({item.image for item in trials.pictures})


def _placed(
    patch: Tensor, x: Tensor, area: float, keys: Tensor, threat: Threat, shape: tuple[int, ...]
) -> Tensor:
    if area == 0:
        return x
    return place(
        patch.to(x), x.view(-1, *shape), x.new_full((len(x),), area), keys, threat
    ).flatten(1)
