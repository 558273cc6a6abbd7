"""A guide for a model that can only be asked: a head fitted to its answers, on a usual backbone."""

from collections.abc import Sequence

import torch
from torch import Tensor

from brittle.attacks.views import Views
from brittle.config import USUAL_BACKBONE, ModelOptions
from brittle.engine.job import Job
from brittle.engine.transfer import Source
from brittle.models.guide import Guide
from brittle.models.loaders import open_judge
from brittle.models.torch.heads import DECAY, linear_head, logistic_regression, without
from brittle.models.torch.model import Model
from brittle.randomness import image_keys

BACKBONE = USUAL_BACKBONE
_LEAST_SIDE = 64
_SAME_CLASSES = 0.3  # the share of equal answers that shows a judge to have the backbone's classes
_BATCH = 8


def are_photographs(shape: Sequence[int]) -> bool:
    return len(shape) == 3 and shape[0] == 3 and min(shape[1:]) >= _LEAST_SIDE


def fit_stand_in(job: Job, positions: Sequence[int], answers: Tensor) -> tuple[Guide, str]:
    """From the judge's classes for these images. Also says what it is."""
    model = open_judge(BACKBONE, ModelOptions(bounds=job.model.bounds), job.scorer.device)
    assert isinstance(model, Model)
    source, head = Source(model.requires_grad_(False), job.config), linear_head(model.net)
    features = _features(job, source, positions)
    plain, count = features[:, 0], job.classes.count
    agreement = (head(plain).argmax(1) == answers).float().mean()
    if count == head.out_features and agreement >= _SAME_CLASSES:
        return source.guide(job, range(count)), f"{BACKBONE}, which has the same classes"
    labels, decay = answers.repeat_interleave(features.shape[1]), DECAY / len(positions)
    # Not centred, so that a class stands for what its images hold, also if it is the only one seen.
    weight, bias = logistic_regression(features.flatten(0, 1), labels, count, decay, centred=False)
    head.weight.data, head.bias.data, model.classes = weight, bias, None
    images = f"{len(positions)} image{'s' * (len(positions) > 1)}"
    return source.guide(job, range(count)), f"a head on {BACKBONE}, fitted to {images}"


def _features(job: Job, source: Source, positions: Sequence[int]) -> Tensor:
    """[images, 2, features]: of each as it is, and of a view of it."""
    model, blocks = source.model, []
    assert isinstance(model, Model)
    with (
        without(model, linear_head(model.net)),
        job.reporter.task("Fitting a guide", len(positions)) as update,
    ):
        for start in range(0, len(positions), _BATCH):
            x = job.pixels(positions[start : start + _BATCH]).float()
            images, full = x.view(-1, *job.scorer.shape), torch.ones_like(x[:, 0])
            seen = Views(full, full.bool()).of(images, image_keys(x, 0))
            blocks.append(torch.stack([model(source.resized(z)) for z in (images, seen)], 1))
            job.scorer.meter.forwards += 2 * len(x)
            update(start + len(x))
    return torch.cat(blocks)
