"""From any form of MODEL, and the user's options, to one `Model`."""

import math
import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from brittle import plugins
from brittle.budgets import Bounds
from brittle.config import ModelConfig, ModelOptions, configured
from brittle.data.preprocessing import Preprocessing, parse_size
from brittle.data.tables import read_classes
from brittle.errors import BrittleError, listing
from brittle.files import PathLike
from brittle.models.isolation import best_device
from brittle.models.judge import Judge
from brittle.models.loaders.checkpoint import read_state
from brittle.models.loaders.local import Exported, load_pickle
from brittle.models.loaders.published.from_timm import describe_timm
from brittle.models.loaders.saved import CARD, load_saved
from brittle.models.loaders.weight_files import refuse_other_formats
from brittle.models.loaders.weights import load_strictly
from brittle.models.torch.model import Model
from brittle.paths import shareable
from brittle.randomness import private_state

if TYPE_CHECKING:
    from brittle.config import ModelSpec, Numbers

# Each has a `load`, and is imported only when it is needed, since that is slow.
_PUBLISHERS = {"timm": "from_timm", "torchvision": "from_torchvision", "hf": "from_hugging_face"}
_TIMM_FOLDER = "local-dir:"


@configured(ModelConfig)
def load_model(config: ModelConfig) -> Model:
    """A module that takes pixels and knows its class names and preprocessing."""
    loaded = open_judge(config.model, config)
    if not isinstance(loaded, Model):
        raise BrittleError(f"{loaded.name} is a Judge, which needs no loading. Pass it as it is.")
    return loaded


def open_judge(model: "ModelSpec", options: ModelOptions, *, for_pictures: bool = False) -> Judge:
    """Tensors go to a module as they are. Pictures go through its own pipeline, if it has one."""
    if isinstance(model, nn.Module):
        if options.weights:
            raise BrittleError("weights= goes with a MODEL string. Load them into your module.")
        module = _with_own_pipeline(model, options) if for_pictures else model
        return _configured(module, type(module).__name__, options)
    if isinstance(model, Judge):
        return _as_it_is(model, options)
    if not isinstance(model, str | os.PathLike):
        raise BrittleError(
            f"The model is a {type(model).__name__}. Give a Module, a Judge or a MODEL string."
        )
    with private_state(0), torch.inference_mode(False):  # building a network draws random numbers
        net, spec = _load(os.fspath(model), options)
    if not isinstance(net, nn.Module):
        net.recipe = {"model": spec}
        return _as_it_is(net, options)
    # torchvision's loader adds the version to the name, where it had to work that out.
    name = str(net.name) if spec.startswith("torchvision:") else os.fspath(model)
    loaded = _configured(_with_own_pipeline(net, options), name, options)
    loaded.recipe = {"model": spec, **_storable(options, loaded)}
    if loaded.home() in (None, torch.device("cpu")) and not isinstance(net, Exported):
        loaded.to(best_device())
    for module in loaded.modules():
        module.training = False
    return loaded


def _as_it_is(judge: Judge, options: ModelOptions) -> Judge:
    given = list(options.given_to_model())
    if options.bounds is not None and _parse_bounds(options.bounds) == judge.bounds:
        given.remove("bounds")
    if given:
        raise BrittleError(
            f"Leave out {listing(given)}. A Judge has its own `preprocessing`, `bounds` and "
            "`classes`."
        )
    return judge


def _with_own_pipeline(model: Any, options: ModelOptions) -> Any:
    """A bare timm network, with the preprocessing that it carries, unless the user gave theirs."""
    is_bare = hasattr(model, "pretrained_cfg") and options.mean is None
    return describe_timm(model, type(model).__name__) if is_bare else model


def _parse_bounds(bounds: "Numbers") -> Bounds:
    ends = _numbers(bounds, "pixel range")
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise BrittleError(f"Cannot use the pixel range {bounds}. Write it as low,high: -1,1.")
    return ends[0], ends[1]


def _load(spec: str, options: ModelOptions) -> tuple[nn.Module | Judge, str]:
    """The network, and a MODEL string for it that works from any folder."""
    weights = read_state(Path(options.weights), options.allow_pickle) if options.weights else None
    publisher, _, name = spec.partition(":")
    if publisher in _PUBLISHERS:
        name = os.path.realpath(name) if publisher == "hf" and Path(name).is_dir() else name
        if name.startswith(_TIMM_FOLDER):
            name = _TIMM_FOLDER + os.path.realpath(name.removeprefix(_TIMM_FOLDER))
        size = None if options.size is None else parse_size(options.size)
        loader = import_module(f"{__name__}.published.{_PUBLISHERS[publisher]}")
        return loader.load(name, weights, size), f"{publisher}:{name}"
    path = Path(spec).expanduser()
    net: nn.Module | Judge
    if plugins.is_in_file(spec):
        net = plugins.build(spec, (nn.Module, Judge), "a torch.nn.Module or a brittle.Judge")
        file, _, factory = spec.rpartition(":")
        spec = f"{Path(file).resolve()}:{factory}"
    elif path.is_dir():
        if not (path / CARD).is_file():
            refuse_other_formats(path)
        net, spec = load_saved(path), str(path.resolve())
    elif path.is_file() and path.suffix != ".py":
        net = Exported(path) if path.suffix == ".pt2" else load_pickle(path, options.allow_pickle)
        spec = str(path.resolve())
    else:
        raise BrittleError(
            f"Cannot find the model {spec!r}. MODEL is a folder from `brittle train`, timm:NAME, "
            "torchvision:NAME, hf:REPO, FILE.py:FACTORY or a torch.export .pt2 file."
        )
    if weights and isinstance(net, nn.Module):
        load_strictly(net.net if isinstance(net, Model) else net, weights)
    return net, spec


def _configured(net: nn.Module, name: str, options: ModelOptions) -> Model:
    """A new `Model` around `net`, in which each option replaces what it said itself."""
    bounds = None if options.bounds is None else _parse_bounds(options.bounds)
    base = net if isinstance(net, Model) else Model(net, name, bounds=bounds or (0.0, 1.0))
    bounds = bounds or base.bounds
    mean, std = base.statistics(bounds)
    mean = mean if options.mean is None else _numbers(options.mean, "mean")
    std = std if options.std is None else _numbers(options.std, "std")
    model = Model(
        base.net,
        shareable(base.name if name == Model.__name__ else name),
        preprocessing=_preprocessing(base, options, len(mean or [])),
        classes=base.classes if options.classes is None else _class_names(options.classes),
        mean=mean,
        std=std,
        bounds=bounds,
    )
    model.trained_on, model.notes = base.trained_on, base.notes
    model.output = base.output if options.output is None else str(options.output)
    model.normalised_by_user = base.normalised_by_user or options.mean is not None
    if base.recipe:
        model.recipe = base.recipe | _storable(options, model)
    return model


def _preprocessing(base: Model, options: ModelOptions, means: int) -> Preprocessing:
    changes: dict[str, Any] = {}
    if isinstance(base.net, Exported) and base.net.shape and len(base.net.shape) == 3:
        changes = {"channels": base.net.shape[0], "size": base.net.shape[1:]}
    if (size := options.size) is not None:
        changes["size"], changes["resize"] = parse_size(size), None
    if (resize := options.resize) is not None:
        sides, crop = parse_size(resize), changes.get("size", base.preprocessing.size)
        if crop is None or sides[0] < crop[0] or sides[1] < crop[1]:
            raise BrittleError("--resize comes before a crop, so give a --size that is no larger.")
        changes["resize"] = sides[0] if str(resize).isdecimal() else sides
    if options.channels not in (None, 1, 3):
        raise BrittleError("Use --channels 1 for grey images or 3 for colour.")
    first = next((m.in_channels for m in base.net.modules() if isinstance(m, nn.Conv2d)), None)
    by_means = 3 if means == 3 else None
    guesses = (changes.get("channels"), base.preprocessing.channels, by_means, first)
    changes["channels"] = options.channels or next((n for n in guesses if n in (1, 3)), None)
    return base.preprocessing.model_copy(update=changes)


def _class_names(classes: PathLike | Sequence[str]) -> list[str]:
    if isinstance(classes, str) and "," in classes and not os.path.isfile(classes):  # noqa: PTH113
        return [name.strip() for name in classes.split(",")]
    if isinstance(classes, str | os.PathLike):
        return read_classes(Path(classes))
    return [str(name) for name in classes]


def _numbers(values: "Numbers", what: str) -> list[float]:
    try:
        given = [float(part) for part in values.split(",")] if isinstance(values, str) else values
        numbers: list[float] = torch.as_tensor(given, dtype=torch.float64).flatten().tolist()
    except (ValueError, TypeError):
        numbers = []
    if not numbers or not all(map(math.isfinite, numbers)):
        raise BrittleError(f"Cannot read the {what} {values!r}. Give numbers, joined by commas.")
    return numbers


def _storable(options: ModelOptions, model: Model) -> dict[str, Any]:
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
