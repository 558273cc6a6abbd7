"""The user's options, each of which replaces what a model says of itself."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from brittle.budgets import Bounds
from brittle.config import ModelOptions
from brittle.data.preprocessing import Preprocessing, parse_size
from brittle.data.tables import read_classes
from brittle.errors import BrittleError
from brittle.files import PathLike
from brittle.models.function import Function
from brittle.models.loaders.local import Exported
from brittle.models.torch.model import Model
from brittle.paths import shareable

if TYPE_CHECKING:
    from brittle.config import Numbers


def configured_module(net: nn.Module, name: str, options: ModelOptions) -> Model:
    """A new `Model` around `net`."""
    base = net if isinstance(net, Model) else Model(net, name, bounds=_bounds(options, (0.0, 1.0)))
    own = base.preprocessing
    if isinstance(base.net, Exported) and base.net.shape and len(base.net.shape) == 3:
        own = own.model_copy(update={"channels": base.net.shape[0], "size": base.net.shape[1:]})
    first = next((m.in_channels for m in base.net.modules() if isinstance(m, nn.Conv2d)), None)
    name = shareable(base.name if name == Model.__name__ else name)
    model = Model(base.net, name, **_settled(base, own, options, first))
    model.trained_on, model.has_known_past = base.trained_on, base.has_known_past
    model.last_trained_on, model.notes = base.last_trained_on, base.notes
    _carry_over(base, model, options)
    return model


def configured_function(base: Function, options: ModelOptions) -> Function:
    if options.weights:
        raise BrittleError(f"--weights are for a torch module, which {base.name} is not.")
    if not base.knows_range:  # so it is given the pixels as they are
        base = base.changed(bounds=_bounds(options, base.bounds))
    function = base.changed(**_settled(base, base.preprocessing, options))
    function.knows_range |= options.mean is not None or options.bounds is not None
    _carry_over(base, function, options)
    return function


def _settled(
    base: Model | Function, own: Preprocessing, options: ModelOptions, channels: int | None = None
) -> dict[str, Any]:
    bounds = _bounds(options, base.bounds)
    mean, std = base.statistics(bounds)
    mean = mean if options.mean is None else _numbers(options.mean, "mean")
    return {
        "preprocessing": _preprocessing(own, options, 3 if len(mean or []) == 3 else channels),
        "classes": base.classes if options.classes is None else _class_names(options.classes),
        "mean": mean,
        "std": std if options.std is None else _numbers(options.std, "std"),
        "bounds": bounds,
    }


def _carry_over(base: Model | Function, model: Model | Function, options: ModelOptions) -> None:
    model.output = base.output if options.output is None else str(options.output)
    model.normalised_by_user = base.normalised_by_user or options.mean is not None
    if base.recipe:
        model.recipe = base.recipe | storable(options, model)


def _preprocessing(
    own: Preprocessing, options: ModelOptions, channels: int | None
) -> Preprocessing:
    changes: dict[str, Any] = {}
    if (size := options.size) is not None:
        changes["size"], changes["resize"] = parse_size(size), None
    if (resize := options.resize) is not None:
        sides, crop = parse_size(resize), changes.get("size", own.size)
        if crop is None or sides[0] < crop[0] or sides[1] < crop[1]:
            raise BrittleError("--resize comes before a crop, so give a --size that is no larger.")
        changes["resize"] = sides[0] if str(resize).isdecimal() else sides
    if options.channels not in (None, 1, 3):
        raise BrittleError("Use --channels 1 for grey images or 3 for colour.")
    guesses = options.channels, own.channels, channels
    changes["channels"] = next((n for n in guesses if n in (1, 3)), None)
    return own.model_copy(update=changes)


def _bounds(options: ModelOptions, default: Bounds) -> Bounds:
    return default if options.bounds is None else parse_bounds(options.bounds)


def parse_bounds(bounds: Numbers) -> Bounds:
    ends = _numbers(bounds, "pixel range")
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise BrittleError(f"Cannot use the pixel range {bounds}. Write it as low,high: -1,1.")
    return ends[0], ends[1]


def _class_names(classes: PathLike | Sequence[str]) -> list[str]:
    if isinstance(classes, str) and "," in classes and not os.path.isfile(classes):  # noqa: PTH113
        return [name.strip() for name in classes.split(",")]
    if isinstance(classes, str | os.PathLike):
        return read_classes(Path(classes))
    return [str(name) for name in classes]


def _numbers(values: Numbers, what: str) -> list[float]:
    try:
        given = [float(part) for part in values.split(",")] if isinstance(values, str) else values
        numbers: list[float] = torch.as_tensor(given, dtype=torch.float64).flatten().tolist()
    except ValueError, TypeError:
        numbers = []
    if not numbers or not all(map(math.isfinite, numbers)):
        raise BrittleError(f"Cannot read the {what} {values!r}. Give numbers, joined by commas.")
    return numbers


def storable(options: ModelOptions, model: Model | Function) -> dict[str, Any]:
    """The options as JSON."""
    mean, std = model.statistics(model.bounds)
    settled = {
        "mean": mean,
        "std": std,
        "classes": model.classes,
        "bounds": model.bounds,
        "weights": os.path.realpath(options.weights or ""),
    }
    return {key: settled.get(key, value) for key, value in options.given_to_model().items()}
