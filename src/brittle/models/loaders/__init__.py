"""From any form of MODEL, and the user's options, to one `Model`."""

import inspect
import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from brittle import plugins
from brittle.config import ModelConfig, ModelOptions, configured
from brittle.data.preprocessing import parse_size
from brittle.devices import best_device, parse_device
from brittle.errors import BrittleError, listing
from brittle.models.function import Function, takes_images
from brittle.models.judge import Judge
from brittle.models.loaders.checkpoint import read_state
from brittle.models.loaders.local import Exported, load_onnx, load_pickle
from brittle.models.loaders.options import (
    configured_function,
    configured_module,
    parse_bounds,
    storable,
)
from brittle.models.loaders.published.from_timm import describe_timm
from brittle.models.loaders.saved import (
    WEIGHTS,
    is_model_folder,
    load_weights,
    read_card,
    with_history,
)
from brittle.models.loaders.weight_files import refuse_other_formats
from brittle.models.loaders.weights import load_strictly
from brittle.models.torch.adapter import unwrapped
from brittle.models.torch.model import Model
from brittle.paths import shareable
from brittle.progress import without_widget_warnings
from brittle.randomness import private_state

if TYPE_CHECKING:
    from brittle.config import Device, ModelSpec

# Each has a `load`, and is imported only when it is needed, since that is slow.
_PUBLISHERS = {"timm": "from_timm", "torchvision": "from_torchvision", "hf": "from_hugging_face"}
_MODEL_KINDS = "a torch.nn.Module, a function of a NumPy batch or a brittle.Judge"
_TIMM_FOLDER = "local-dir:"


@configured(ModelConfig)
def load_model(config: ModelConfig) -> Any:
    """A model that takes pixels and knows its class names and preprocessing.

    That is a `Model`, which is a module, or for a function or an ONNX file a function of arrays.
    """
    loaded = open_judge(config.model, config)
    if not isinstance(loaded, Model | Function):
        raise BrittleError(f"{loaded.name} is a Judge, which needs no loading. Pass it as it is.")
    return loaded


def open_judge(
    model: ModelSpec,
    options: ModelOptions,
    device: Device | None = None,
    *,
    for_pictures: bool = False,
) -> Judge:
    """Tensors go to a module as they are. Pictures go through its own pipeline, if it has one.

    A network that is built here goes to `device`, or else to the best one that can hold it.
    """
    if not isinstance(model, str | os.PathLike):
        return _from_object(model, options, for_pictures)
    with (
        private_state(0),  # building a network draws random numbers
        torch.inference_mode(False),
        without_widget_warnings(),
    ):
        net, spec = _load(os.fspath(model), options)
    if isinstance(net, Function):
        function = configured_function(net, options)
        function.name = shareable(model)
        function.recipe = {"model": spec, **storable(options, function)}
        return function
    if not isinstance(net, nn.Module):
        net.recipe = {"model": spec}
        return _as_it_is(net, options)
    # torchvision's loader adds the version to the name, where it had to work that out.
    name = str(net.name) if spec.startswith("torchvision:") else os.fspath(model)
    loaded = configured_module(_with_own_pipeline(net, options), name, options)
    loaded.recipe = {"model": spec, **storable(options, loaded)}
    if device is not None:
        loaded.move_to(parse_device(device))
    elif loaded.home() in (None, torch.device("cpu")) and loaded.fits_on(best_device()):
        loaded.to(best_device())
    for module in loaded.modules():
        module.training = False
    return loaded


def _from_object(model: object, options: ModelOptions, for_pictures: bool) -> Judge:
    if isinstance(model, nn.Module):
        if options.weights:
            raise BrittleError("weights= goes with a MODEL string. Load them into your module.")
        module = _with_own_pipeline(model, options) if for_pictures else model
        return configured_module(module, type(module).__name__, options)
    if isinstance(model, Function):
        return configured_function(model, options)
    if isinstance(model, Judge):
        return _as_it_is(model, options)
    if callable(model) and not inspect.isclass(model):
        name = getattr(model, "__name__", type(model).__name__)
        return configured_function(Function(model, name.strip("<>")), options)
    raise BrittleError(
        f"The model is a {type(model).__name__}. Give a Module, a function of a NumPy batch, a "
        "Judge or a MODEL string."
    )


def _as_it_is(judge: Judge, options: ModelOptions) -> Judge:
    given = list(options.given_to_model())
    if options.bounds is not None and parse_bounds(options.bounds) == judge.bounds:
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


def _load(spec: str, options: ModelOptions) -> tuple[nn.Module | Judge, str]:
    """The network, and a MODEL string for it that works from any folder."""
    if options.weights and is_model_folder(Path(options.weights)):
        return _with_folder(spec, Path(options.weights), options)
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
        built = plugins.build(spec, (nn.Module, Judge), _MODEL_KINDS, also=takes_images)
        net = built if isinstance(built, nn.Module | Judge) else Function(built, shareable(spec))
        file, _, factory = spec.rpartition(":")
        spec = f"{Path(file).resolve()}:{factory}"
    elif path.is_dir():
        net, spec = _load_folder(path, options), str(path.resolve())
    elif path.is_file() and path.suffix.lower() == ".onnx":
        net, spec = load_onnx(path, shareable(spec)), str(path.resolve())
    elif path.is_file() and path.suffix != ".py":
        net = Exported(path) if path.suffix == ".pt2" else load_pickle(path, options.allow_pickle)
        spec = str(path.resolve())
    else:
        raise BrittleError(
            f"Cannot find the model {spec!r}. MODEL is a folder from `brittle train`, timm:NAME, "
            "torchvision:NAME, hf:REPO, FILE.py:NAME, or an .onnx or .pt2 file."
        )
    if weights and isinstance(net, nn.Module):
        load_strictly(unwrapped(net.net if isinstance(net, Model) else net), weights)
    return net, spec


def _load_folder(folder: Path, options: ModelOptions) -> Model:
    if not is_model_folder(folder):
        refuse_other_formats(folder)
    card = read_card(folder)
    if card.origin:
        return _with_folder(card.origin.locate(folder), folder, options)[0]
    return load_weights(card.around(card.build(), str(folder)), folder)


def _with_folder(spec: str, folder: Path, options: ModelOptions) -> tuple[Model, str]:
    """The network of `spec`, with the weights, classes and preprocessing of a model folder."""
    card = read_card(folder)
    stored = ModelOptions(
        weights=folder / WEIGHTS, size=card.preprocessing.size, allow_pickle=options.allow_pickle
    )
    net, spec = _load(spec, stored)
    if not isinstance(net, nn.Module):
        raise BrittleError(f"--weights are for a torch module, which {net.name} is not.")
    model = card.around(_with_own_pipeline(net, stored), str(folder))
    return with_history(model, folder), spec
