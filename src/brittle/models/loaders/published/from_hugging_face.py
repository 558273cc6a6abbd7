"""Image classifiers of transformers, from the hub or a folder."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import nn

from brittle.data.preprocessing import Size
from brittle.errors import BrittleError, gist
from brittle.models.loaders.checkpoint import Checkpoint
from brittle.models.loaders.published import processors
from brittle.models.loaders.published.from_timm import describe_timm, names_in_order
from brittle.models.loaders.published.sizes import failure_at, wrong_size
from brittle.models.loaders.weight_files import refuse_lfs_pointer
from brittle.models.loaders.weights import load_strictly, match
from brittle.models.torch.adapter import Adapter
from brittle.models.torch.model import Model


def load(name: str, weights: Checkpoint | None, size: Size | None) -> Model:
    net, processor, missing = _from_pretrained(name)
    published_classes = net.config.num_labels
    if weights:
        net = _for_weights(net, weights, size)
        load_strictly(_proper(net), weights)
    elif any(not key.endswith("num_batches_tracked") for key in missing):
        raise BrittleError(
            f"hf:{name} has no trained classifier head. Use an image-classification model."
        )
    count = net.config.num_labels
    classes = [net.config.id2label[i] for i in range(count)] if count == published_classes else None
    if hasattr(net, "timm_model"):
        model = describe_timm(net.timm_model, f"hf:{name}", processor.data_config)
        if classes and (names := getattr(net.config, "label_names", None)):
            model.classes = names_in_order(names, count)
    else:
        model = processors.describe(net, processor, f"hf:{name}", classes, size)
    if size and size != model.preprocessing.size:
        _let_take(model, size)
    return model


def _proper(net: Any) -> Any:
    """Without the wrapper that transformers puts around a timm network, as its files have it."""
    return getattr(net, "timm_model", net)


def _from_pretrained(name: str) -> tuple[Any, Any, list[str]]:
    try:
        import transformers
    except ImportError:
        raise BrittleError("hf: models need transformers. Run: pip install transformers") from None
    # Version 5 keeps the stored type unless it is told. Version 4 loads float32, and lacks `dtype`.
    is_old = transformers.__version__.startswith("4.")
    precision: dict[str, Any] = {} if is_old else {"dtype": torch.float32}
    try:
        with _without_loading_bar(transformers.utils.logging):
            net, report = transformers.AutoModelForImageClassification.from_pretrained(
                name, output_loading_info=True, trust_remote_code=False, **precision
            )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # the hub's client and each file format raise their own kinds
        for file in (*Path(name).glob("*.safetensors"), *Path(name).glob("pytorch_model*.bin")):
            refuse_lfs_pointer(file)
        remedy = "its files" if Path(name).is_dir() else "the name and the connection"
        raise BrittleError(f"Cannot load hf:{name} ({gist(error)}). Check {remedy}.") from None
    return net, processor, report["missing_keys"]


@contextmanager
def _without_loading_bar(logging: Any) -> Iterator[None]:
    """Its switch also turns the hub's bars off, and a download should still show."""
    hub: Any = import_module("huggingface_hub.utils")

    if not logging.is_progress_bar_enabled() or hub.are_progress_bars_disabled():
        yield  # the user has set them
        return
    logging.disable_progress_bar()
    hub.enable_progress_bars()
    try:
        yield
    finally:
        logging.enable_progress_bar()


def _for_weights(net: Any, weights: Checkpoint, size: Size | None) -> Any:
    """`net`, or a new one if the file has other classes or was trained at `size`."""
    fit, config = match(_proper(net), weights), copy.deepcopy(net.config)
    if not fit.misshapen:
        return net
    config.num_labels = fit.class_count(config.num_labels)
    if size and any("position" in key for key in fit.misshapen):
        vision = getattr(config, "vision_config", config)
        vision.image_size = size[0] if size[0] == size[1] else size
    return type(net)(config).eval()


def _let_take(model: Model, size: Size) -> None:
    channels = model.preprocessing.channels or 3
    if error := failure_at(model.net, channels, size):
        model.net = _Interpolating(model.net)
        if failure_at(model.net, channels, size):
            raise wrong_size(model.name, size, error)


class _Interpolating(Adapter):
    """A transformer that resamples its position embeddings for the input's size."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: torch.Tensor) -> Any:
        return self.net(x, interpolate_pos_encoding=True)
