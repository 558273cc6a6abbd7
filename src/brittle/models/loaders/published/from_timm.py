"""timm's models, by name or as bare modules."""

import math
from collections.abc import Mapping
from typing import Any

from brittle.data.labels import imagenet_classes
from brittle.data.preprocessing import Preprocessing, Size
from brittle.errors import BrittleError, refusing, unknown
from brittle.models.loaders.checkpoint import Checkpoint
from brittle.models.loaders.published.sizes import failure_at, wrong_size
from brittle.models.loaders.weights import load_strictly, match
from brittle.models.torch.model import Model


class KeepingRatio(Preprocessing):
    """timm's resize for an oblong input, which covers both sides without squashing."""

    covers: Size

    def resized(self, height: int, width: int) -> Size:
        if self.resize != self.covers:  # the user has given a size of their own
            return super().resized(height, width)
        ratio = min(height / self.covers[0], width / self.covers[1])
        return round(height / ratio), round(width / ratio)


def create_timm(name: str, pretrained: bool, size: Size | None = None, **options: Any) -> Any:
    import timm

    if ":" not in name and not timm.is_model(name):
        raise unknown("timm model", name, timm.list_models())
    with refusing(f"Cannot load timm:{name}", "Check the name and the connection.", Exception):
        config = timm.get_pretrained_cfg(name) if size else None
        # A transformer has to be built for its input size; a CNN has no such option.
        if config and config.fixed_input_size:
            options["img_size"] = size
        return timm.create_model(name, pretrained=pretrained, **options)


def load(name: str, weights: Checkpoint | None, size: Size | None) -> Model:
    net = create_timm(name, pretrained=weights is None)
    is_resized = bool(net.pretrained_cfg.get("fixed_input_size")) and size != _input_size(net)[1:]
    options = _trained_with(net, weights) if weights else {}
    if options:
        net = create_timm(name, False, **options)
    if weights:
        if size and is_resized:
            sized = _built_for(name, size, options)
            net = net if match(sized, weights).misshapen else sized
        load_strictly(net, weights)
    channels = _input_size(net)[0]
    if size and is_resized and failure_at(net, channels, size):
        net = _built_for(name, size, options, trained=net)
        if error := failure_at(net, channels, size):
            raise wrong_size(f"timm:{name}", size, error)
    return describe_timm(net, f"timm:{name}")


def describe_timm(net: Any, name: str, config: Mapping[str, Any] | None = None) -> Model:
    """`config` is timm's data config, where it is not the one that `net` carries."""
    from timm.data.config import resolve_model_data_config

    channels, height, width = config["input_size"] if config else _input_size(net)
    config = config or resolve_model_data_config(net)
    if config["crop_mode"] == "border":
        raise BrittleError(f"{name} pads its input. Load it from a factory, with --size.")
    scaled = math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"])
    steps = {
        "size": (height, width),
        "interpolation": config["interpolation"],
        "channels": channels,
    }
    if config["crop_mode"] == "squash":
        preprocessing = Preprocessing(resize=scaled, **steps)
    elif scaled[0] == scaled[1]:
        preprocessing = Preprocessing(resize=scaled[0], **steps)
    else:
        preprocessing = KeepingRatio(resize=scaled, covers=scaled, **steps)
    return Model(
        net,
        name,
        preprocessing=preprocessing,
        classes=_class_names(net),
        mean=_for_channels(config["mean"], channels),
        std=_for_channels(config["std"], channels),
    )


def names_in_order(names: Any, count: int) -> list[str] | None:
    """From timm's `label_names`: a list, or a dictionary by index that may have gaps."""
    if isinstance(names, Mapping):
        by_index = {str(index): str(name) for index, name in names.items()}
        indices = [str(index) for index in range(count)]
        return [by_index.get(i, i) for i in indices] if by_index.keys() <= set(indices) else None
    return list(names) if len(names) == count else None


def _class_names(net: Any) -> list[str] | None:
    count, config = net.num_classes, net.pretrained_cfg
    if names := config.get("label_names"):
        has_new_head = count not in (len(names), config.get("num_classes"))
        return None if has_new_head else names_in_order(names, count)
    return [name for _, name in imagenet_classes().values()] if count == 1000 else None


def _input_size(net: Any) -> tuple[int, ...]:
    """As it was built. `pretrained_cfg` does not follow `img_size` and `in_chans`."""
    from timm.models import get_model_input_config

    return tuple(get_model_input_config(net)["input_size"])


def _for_channels(values: Any, channels: int) -> list[float]:
    """For another number of channels, timm's own loader takes the average."""
    fits = len(values) in (1, channels)
    return list(values) if fits else [sum(values) / len(values)] * channels


def _trained_with(net: Any, weights: Checkpoint) -> dict[str, Any]:
    """Where the shapes in the file show other options than the published ones."""
    fit, options = match(net, weights), {}
    if (classes := fit.class_count(net.num_classes)) != net.num_classes:
        options["num_classes"] = classes
    stems = net.pretrained_cfg.get("first_conv") or [""]
    stem = f"{stems if isinstance(stems, str) else stems[0]}.weight"
    if stem in fit.misshapen and getattr(fit.found[stem], "ndim", 0) > 1:
        ratio = fit.found[stem].shape[1] / fit.wanted[stem].shape[1]
        options["in_chans"] = max(1, round(_input_size(net)[0] * ratio))
    return options


def _built_for(name: str, size: Size, options: dict[str, Any], trained: Any = None) -> Any:
    """With the weights of `trained`, whose position embeddings timm resamples as it loads them."""
    if trained is not None:
        source = {
            "state_dict": trained.state_dict(),
            "source": None,
            "custom_load": False,
            "label_offset": None,
            "num_classes": trained.num_classes,
            "input_size": _input_size(trained),
        }
        options = options | {"pretrained_cfg_overlay": source}
    try:
        net = create_timm(name, trained is not None, img_size=size, **options)
    except BrittleError:
        raise wrong_size(f"timm:{name}", size, "timm cannot adapt it") from None
    if trained is not None:
        net.pretrained_cfg = net.default_cfg = trained.pretrained_cfg  # drops the copy of the state
    return net
