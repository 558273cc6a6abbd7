"""A whole training job: choose the recipe, train or resume, and write the model folder."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from brittle.config import TrainConfig
from brittle.data.labels import Classes, map_labels
from brittle.data.preprocessing import Preprocessing, parse_size
from brittle.data.samples import Samples
from brittle.errors import BrittleError, listing, unknown
from brittle.files import UNFINISHED, require_same_job, write_whole
from brittle.models.loaders.architectures import FROM_SCRATCH
from brittle.models.loaders.published import create_timm, describe_timm
from brittle.models.loaders.saved import CARD, Card, read_card, save_model
from brittle.models.torch.model import Model
from brittle.progress import Reporter
from brittle.training.corpus import UNIT, Corpus
from brittle.training.hardening import Hardening
from brittle.training.head import fit_head, linear_head
from brittle.training.loop import History, Recipe, Trainer, accuracy
from brittle.workers import Workers

JOB = f"{UNFINISHED}/training.json"
_RECIPES = {
    "mlp": Recipe(8, 128, 3e-3),
    "small-cnn": Recipe(10, 128, 3e-3),
    "cifar-resnet": Recipe(24, 64, 0.15, "sgd", "shift", label_smoothing=0.1),
    "timm": Recipe(5, 16, 1e-4, augmentation="crop"),
}
_LEAST_STEPS = 600  # from scratch, small data needs more epochs
_LARGEST_OWN_SIDE, _FALLBACK_SIZE = 64, (32, 32)


class Plan:
    def __init__(self, config: TrainConfig) -> None:
        """Its attributes are stored, and have to match for training to resume."""
        self.architecture, self.fine_tune = config.model, config.fine_tune
        self.hardening = Hardening.parse(config.adversarial, config.norm, config.eps)
        self.size = None if config.size is None else parse_size(config.size)
        self.epochs, self.batch_size = config.epochs, config.batch_size
        self.learning_rate, self.seed = config.learning_rate, config.seed
        if self.architecture not in FROM_SCRATCH and not self.is_pretrained:
            raise unknown("model", self.architecture, [*FROM_SCRATCH, "timm:NAME"])
        for name in ("epochs", "batch_size", "learning_rate"):
            if (value := getattr(self, name)) is None:
                continue
            flag = "--" + name.replace("_", "-")
            if not 0 < value < math.inf:
                raise BrittleError(f"{flag} is {value}. Use a number above 0.")
            if self.is_head_only:
                raise BrittleError(f"A head is solved exactly, with no {flag}. Add --fine-tune.")

    @property
    def is_pretrained(self) -> bool:
        return self.architecture.startswith("timm:")

    @property
    def is_head_only(self) -> bool:
        return self.is_pretrained and not (self.fine_tune or self.hardening)

    def recipe(self, images: int, workers: int) -> Recipe:
        usual = _RECIPES[self.architecture.partition(":")[0]]
        batch_size = max(self.batch_size or usual.batch_size, 2 * workers)
        needed = 0 if self.is_pretrained else _LEAST_STEPS // max(1, images // batch_size)
        return replace(
            usual,
            epochs=self.epochs or max(usual.epochs, min(needed, 60)),
            batch_size=batch_size,
            learning_rate=self.learning_rate or usual.learning_rate,
        )


def make_model(plan: Plan, train: Samples, classes: list[str]) -> tuple[Card, Model]:
    """Untrained, or pretrained with a fresh head."""
    sample = train.take(train.across_classes(256, 0))
    shapes = set(sample.reader.shapes(sample.keys[:16]))
    own_size = next(iter(shapes))[1:] if len({shape[1:] for shape in shapes}) == 1 else None
    size: Any = plan.size if train.reader.holds_pictures else own_size  # tensors are never resized
    net = None
    if plan.is_pretrained:
        net = create_timm(plan.architecture.removeprefix("timm:"), True, len(classes), size)
        published = describe_timm(net, plan.architecture)
        preprocessing, (mean, std) = published.preprocessing, published.statistics(UNIT)
        if size:
            preprocessing = preprocessing.model_copy(update={"size": size, "resize": None})
    else:
        size = size or (
            own_size if own_size and max(own_size) <= _LARGEST_OWN_SIDE else _FALLBACK_SIZE
        )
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


def claim(folder: Path, identity: dict[str, Any]) -> bool:
    """Whether `folder` already holds this very model. Another one's is refused."""
    is_finished = (folder / CARD).exists()
    if is_finished:
        stored = read_card(folder).training.get("job", {})
    elif (folder / JOB).exists():
        stored = json.loads((folder / JOB).read_bytes())
    else:
        write_whole(folder / JOB, json.dumps(stored := identity))
    require_same_job(folder, stored, identity)
    return is_finished


def train_into(
    folder: Path,
    plan: Plan,
    card: Card,
    model: Model,
    parts: tuple[Samples, Samples],
    workers: Workers,
    reporter: Reporter,
) -> None:
    job = vars(plan) | {"hardening": repr(plan.hardening), "data": [p.digest() for p in parts]}
    identity = json.loads(json.dumps(job))  # as it will read back
    if workers.from_leader(lambda: claim(folder, identity)):
        reporter.say(f"{folder} already holds this model, finished.")
    else:
        classes = Classes(len(card.classes), card.classes)
        train, held_out = (
            Corpus(part, torch.tensor(map_labels(part, classes)[0]), card.preprocessing)
            for part in parts
        )
        history = _fit(folder / UNFINISHED, plan, model, train, held_out, workers, reporter)
        sizes = {"images": len(train), "held_out": len(held_out), "skipped": parts[0].skipped}
        card.training = sizes | asdict(history) | {"job": identity}
        model.trained_on = frozenset(item.digest for item in train.samples.items)
        workers.from_leader(lambda: save_model(folder, card, model))


def _fit(
    work: Path,
    plan: Plan,
    model: Model,
    train: Corpus,
    held_out: Corpus,
    workers: Workers,
    reporter: Reporter,
) -> History:
    # Fine-tuning starts from a solved head, so that a random one does not wreck the features.
    if linear_head(model.net):
        fit_head(model, train, plan.seed, work, workers, reporter)
    model.to(memory_format=torch.channels_last)
    if plan.is_head_only:
        return History(accuracy=accuracy(model, held_out, 8))
    recipe = plan.recipe(len(train), workers.count)
    trainer = Trainer(model, train, held_out, recipe, plan.hardening, plan.seed, workers, reporter)
    return trainer.run(work / "checkpoint.pt")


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
