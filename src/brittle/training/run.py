"""A whole training job: make the model, train or resume, and write the model folder."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from brittle.data.preprocessing import Preprocessing
from brittle.data.samples import Samples
from brittle.errors import BrittleError, listing
from brittle.files import UNFINISHED, require_same_job, write_whole
from brittle.models.loaders.published.from_timm import create_timm, describe_timm
from brittle.models.loaders.saved import CARD, Card, read_card, save_model
from brittle.models.torch.heads import linear_head
from brittle.models.torch.model import Model
from brittle.training.corpus import UNIT
from brittle.training.loop import Trainer
from brittle.training.plan import Plan

JOB = f"{UNFINISHED}/training.json"
_LARGEST_OWN_SIDE, _FALLBACK_SIZE = 64, (32, 32)


def make_model(plan: Plan, train: Samples, classes: list[str]) -> tuple[Card, Model]:
    """Untrained, or pretrained with a fresh head."""
    sample = train.take(train.across_classes(256, 0))
    shapes = set(sample.reader.shapes(sample.keys[:16]))
    sizes = {shape[1:] for shape in shapes}
    own_size = sizes.pop() if len(sizes) == 1 else None
    size: Any = plan.size if train.reader.holds_pictures else own_size  # tensors are never resized
    net = None
    if plan.is_pretrained:
        backbone = plan.architecture.removeprefix("timm:")
        net = create_timm(backbone, True, size, num_classes=len(classes))
        published = describe_timm(net, plan.architecture)
        preprocessing, (mean, std) = published.preprocessing, published.statistics(UNIT)
        if size:
            preprocessing = preprocessing.model_copy(update={"size": size, "resize": None})
    else:
        if not size:
            is_small = own_size and max(own_size) <= _LARGEST_OWN_SIDE
            size = own_size if is_small else _FALLBACK_SIZE
        preprocessing = Preprocessing(size=size, channels=max(shape[0] for shape in shapes))
        spread, centre = torch.std_mean(sample.pixels(preprocessing, UNIT), (0, 2, 3))
        mean, std = centre.tolist(), spread.clamp_min(0.01).tolist()
    card = Card(
        architecture=plan.architecture,
        classes=classes,
        preprocessing=preprocessing,
        mean=mean or [0.0],
        std=std or [1.0],
    )
    if plan.is_head_only and linear_head(net) is None:
        raise BrittleError(f"{plan.architecture} has no plain linear head. Add --fine-tune.")
    return card, card.build(plan.architecture, net)


def claim(folder: Path, job: dict[str, Any]) -> bool:
    """Whether `folder` already holds this very model. Another one's is refused."""
    if (folder / CARD).exists():
        require_same_job(folder, read_card(folder).training.get("job", {}), job)
        return True
    if not (folder / JOB).exists():
        write_whole(folder / JOB, json.dumps(job))
    require_same_job(folder, json.loads((folder / JOB).read_bytes()), job)
    return False


def identity(plan: Plan, parts: list[Samples]) -> dict[str, Any]:
    """What has to match for training to resume, as it will read back."""
    job = vars(plan) | {"hardening": repr(plan.hardening), "data": [p.digest() for p in parts]}
    return dict(json.loads(json.dumps(job)))


def train_into(folder: Path, job: dict[str, Any], card: Card, trainer: Trainer) -> None:
    history = trainer.run(folder / UNFINISHED)
    train, model = trainer.train.samples, trainer.model
    sizes = {"images": len(train), "held_out": len(trainer.held_out), "skipped": train.skipped}
    card.training = sizes | asdict(history) | {"job": job}
    model.trained_on = frozenset(item.digest for item in train.items)
    trainer.workers.from_leader(lambda: save_model(folder, card, model))


def describe(card: Card) -> Iterator[str]:
    """What training came to, in a few lines."""
    record = card.training
    yield (
        f"{card.architecture}, {len(card.classes)} classes, {record['images']:,} training images: "
        f"{record['accuracy']:.1%} right on the {record['held_out']:,} held out."
    )
    if record["attacked_accuracy"] is not None:
        yield f"Under PGD-20: {record['attacked_accuracy']:.1%}. `brittle evaluate` attacks harder."
    if record["best_epoch"] < record["epochs"]:
        yield f"The best epoch was kept: {record['best_epoch']} of {record['epochs']}."
    if record["overfitted_at"]:
        yield (
            f"Training stopped after epoch {record['overfitted_at']}: the model had learnt to beat "
            "one step but not several (catastrophic overfitting). Use --adversarial pgd."
        )
    if record["skipped"]:
        yield f"Skipped as unreadable: {listing(record['skipped'])}."
