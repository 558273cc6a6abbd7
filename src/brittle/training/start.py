"""The model that training begins with: a new network, a new head, or the user's own model."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from brittle.config import USUAL_BACKBONE, Config, TrainConfig
from brittle.data.labels import Classes, map_labels
from brittle.data.preprocessing import Preprocessing, parse_size
from brittle.data.samples import Samples, check_range
from brittle.engine import inputs
from brittle.errors import BrittleError, listing, unknown
from brittle.models.isolation import isolated
from brittle.models.loaders import load_model, open_judge
from brittle.models.loaders.architectures import FROM_SCRATCH
from brittle.models.loaders.origin import Origin
from brittle.models.loaders.published.from_timm import create_timm, describe_timm
from brittle.models.loaders.saved import Card, is_model_folder, read_card
from brittle.models.outputs import Reading
from brittle.models.preflight import Examined, agree
from brittle.models.torch.heads import linear_head
from brittle.models.torch.model import Model
from brittle.names import flag_of
from brittle.runs.training import Course
from brittle.training.plan import Plan
from brittle.training.split import Split

_UNIT = (0.0, 1.0)
_NEW_HEAD = (
    "The labels are not among the model's classes, so it got a new head, and that is what "
    '"before" means. To keep its own classes, give --label-map.'
)
_LARGEST_OWN_SIDE, _FALLBACK_SIZE = 64, (32, 32)


@dataclass(frozen=True)
class Start:
    model: Model
    card: Card  # for the result
    course: Course
    places: dict[str, int]  # of the data's labels, among the model's classes
    is_given: bool = False  # trained already, and so never to be changed
    reading: Reading = field(default_factory=Reading)
    notes: list[str] = field(default_factory=list)


def open_start(plan: Plan, split: Split, device: torch.device) -> Start:
    config = plan.config
    spec = USUAL_BACKBONE if config.model is None else config.model
    options = config.given_to_model() | ({"label_map": True} if config.label_map else {})
    options.pop("size", None)
    if config.model is None or (isinstance(spec, str) and spec in FROM_SCRATCH):
        if options:
            flags = listing(flag_of(name) for name in options)
            raise BrittleError(f"{flags}: that is for a trained model. Name yours with --model.")
        return _new(plan, str(spec), split)
    is_bare_timm = isinstance(spec, str) and spec.startswith("timm:") and not options
    if is_bare_timm and not plan.hardens:
        return _new(plan, str(spec), split)
    model = _open_trainable(config, split.training)
    if is_bare_timm and not _knows_the_labels(model, split, device):
        return replace(_new(plan, str(spec), split), notes=[_NEW_HEAD])
    return _given(plan, model, split, device)


def _new(plan: Plan, architecture: str, split: Split) -> Start:
    """Untrained, or pretrained with a fresh head."""
    training, classes = split.training, split.class_names()
    _require_in_range(split, _UNIT)
    sample = training.take(training.across_classes(256, 0))
    shapes = set(sample.reader.shapes(sample.keys[:16]))
    sizes = {shape[1:] for shape in shapes}
    own_size = sizes.pop() if len(sizes) == 1 else None
    asked = None if plan.config.size is None else parse_size(plan.config.size)
    size: Any = asked if training.reader.holds_pictures else own_size  # tensors are never resized
    net, mean, std = None, None, None
    course: Course = "scratch"
    if architecture in FROM_SCRATCH:
        if not size:
            is_small = own_size and max(own_size) <= _LARGEST_OWN_SIDE
            size = own_size if is_small else _FALLBACK_SIZE
        preprocessing = Preprocessing(size=size, channels=max(shape[0] for shape in shapes))
        spread, centre = torch.std_mean(sample.pixels(preprocessing, _UNIT), (0, 2, 3))
        mean, std = centre.tolist(), spread.clamp_min(0.01).tolist()
    else:
        net = create_timm(architecture.removeprefix("timm:"), True, size, num_classes=len(classes))
        published = describe_timm(net, architecture)
        preprocessing, (mean, std) = published.preprocessing, published.statistics(_UNIT)
        if size:
            preprocessing = preprocessing.model_copy(update={"size": size, "resize": None})
        course = "head" if plan.may_freeze_backbone else "backbone"
        if course == "head" and linear_head(net) is None:
            raise BrittleError(f"{architecture} has no plain linear head. Add --fine-tune.")
    card = Card(
        architecture=architecture,
        classes=classes,
        preprocessing=preprocessing,
        mean=mean or [0.0],
        std=std or [1.0],
    )
    model = card.around(card.build() if net is None else net, architecture)
    places, _ = _places(split, Classes(len(classes), classes), None)
    return Start(model, card, course, places)


def _open_trainable(config: TrainConfig, training: Samples) -> Model:
    spec = config.model
    assert spec is not None
    is_path = isinstance(spec, str | os.PathLike)
    if isinstance(spec, str) and re.fullmatch(r"[\w-]+", spec) and not Path(spec).exists():
        raise unknown("model", spec, [*FROM_SCRATCH, "timm:NAME", "a MODEL as for `evaluate`"])
    if is_path and Path(str(spec)).resolve() == Path(config.out).resolve():
        raise BrittleError("--out is the model itself, which is never changed. Give a new folder.")
    is_onnx = is_path and str(spec).lower().endswith(".onnx")
    model = is_onnx or open_judge(
        spec, config, config.device, for_pictures=training.reader.holds_pictures
    )
    if not isinstance(model, Model):
        raise BrittleError(
            f"{'An ONNX file' if is_onnx else 'A function'} has no weights that torch can train. "
            "Give the torch model behind it, as --model FILE.py:FACTORY --weights FILE, and ship "
            "the result as you did that one. Or leave --model out, for a new model."
        )
    if odd := [key for key, value in model.net.state_dict().items() if not _is_plain(value)]:
        raise BrittleError(
            f"{model.name} holds quantised weights or other objects ({listing(odd, 2)}). Train the "
            "plain floating-point model that it came from, and convert that afterwards."
        )
    return model


def _is_plain(value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_quantized


def _knows_the_labels(model: Model, split: Split, device: torch.device) -> bool:
    if not model.classes:
        return False
    try:
        places, _ = _places(split, Classes(len(model.classes), model.classes), None)
    except BrittleError:
        return False
    if not any(label.isdecimal() for label in places):
        return True
    # Any model has a class 0 and a class 1, so numbers have to be borne out by its answers.
    sample = split.training.take(split.training.across_classes(16, 0))
    if (
        not sample.reader.holds_pictures
        and sample.reader.raw([0]).shape[2:] != model.preprocessing.size
    ):
        return False
    with isolated(model, device, 0):
        answers = model(sample.pixels(model.preprocessing, model.bounds).float().to(device))
    labels = torch.tensor([places[str(item.label)] for item in sample.items])
    return bool((answers.argmax(1).cpu() == labels).float().mean() > 0.2)


def _given(plan: Plan, model: Model, split: Split, device: torch.device) -> Start:
    config, training = Config.like(plan.config, batch_size=None), split.training
    _require_in_range(split, model.bounds)
    model.preprocessing = inputs.settle_input(training, model)
    with isolated(model, device, config.seed):
        trial = inputs.trial(
            training, model, model.preprocessing, config, device, [], lambda *_: None
        )
        examined = model.examine(replace(trial, needs_guide=False))
    classes = Classes(examined.logits.shape[1], model.classes)
    places, note = _places(split, classes, config.label_map)
    if note:  # from now on it has the names, so no order has to be assumed again
        model.classes = (
            sorted(places, key=places.__getitem__) if len(places) == classes.count else None
        )
    notes = [note] if note else []
    if (covered := len({places[str(item.label)] for item in training.items})) < classes.count:
        notes.append(
            f"The data has only {covered:,} of the model's {classes.count:,} classes. The others "
            "are neither trained nor measured, and may get worse."
        )
    is_built_here = not isinstance(plan.config.model, nn.Module)
    can_be_built = is_built_here or _follows_its_recipe(model, examined, device)
    card, reading = _card(model, can_be_built), examined.scorer.reading
    card.output = model.output = reading.output
    is_head = plan.everyday and plan.may_freeze_backbone and _is_head_for(card, model, training)
    return Start(model, card, "head" if is_head else "own", places, True, reading, notes)


def _follows_its_recipe(model: Model, examined: Examined, device: torch.device) -> bool:
    """A module from `load_model` may have been edited since."""
    if not model.recipe:
        return False
    try:
        twin: Model = load_model(**model.recipe)
        twin.net.load_state_dict(model.net.state_dict())
        with isolated(twin, device, 0):
            logits = replace(examined.scorer, answer=twin).logits(examined.sample)
    except BrittleError, RuntimeError:
        return False
    return agree(logits, examined.logits, examined.scorer)


def _card(model: Model, can_be_built: bool) -> Card:
    spec = model.recipe["model"] if model.recipe and can_be_built else None
    earlier = read_card(Path(spec)) if spec and is_model_folder(Path(spec)) else None
    origin = earlier.origin if earlier else Origin.of(spec)
    mean, std = model.statistics(model.bounds)
    return Card(
        architecture=earlier.architecture if earlier else model.name,
        origin=origin,
        classes=None if model.classes is None else list(model.classes),
        preprocessing=model.preprocessing,
        mean=mean,
        std=std,
        bounds=model.bounds,
        training=earlier.training if earlier else {},
    )


def _is_head_for(card: Card, model: Model, training: Samples) -> bool:
    """A head from `train` can be solved again, if nothing that it has learnt from is missing."""
    is_head = card.origin is None and card.training.get("epochs") == 0 and model.bounds == _UNIT
    return is_head and model.trained_on <= {item.digest for item in training.items}


def _places(split: Split, classes: Classes, label_map: Any) -> tuple[dict[str, int], str | None]:
    every = split.labels_together
    indices, note = map_labels(every, classes, label_map)
    return {str(item.label): i for item, i in zip(every.items, indices, strict=True)}, note


def _require_in_range(split: Split, bounds: tuple[float, float]) -> None:
    for part in (split.training, split.held_out):
        if part.reader.seen_range:
            check_range(*part.reader.seen_range, bounds)
