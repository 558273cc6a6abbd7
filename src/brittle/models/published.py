"""Models from timm, torchvision and Hugging Face, with their publishers' preprocessing."""

import math
from pathlib import Path
from typing import Any

from PIL import Image
from torch import nn

from brittle.data.labels import imagenet_classes
from brittle.data.preprocessing import Preprocessing, Size
from brittle.errors import BrittleError, gist, unknown
from brittle.models.model import Model
from brittle.models.weights import State, load_strictly

Weights = tuple[State, Path] | None


def create_timm(
    name: str, pretrained: bool, classes: int | None = None, size: Size | None = None
) -> nn.Module:
    import timm

    if ":" not in name and not timm.is_model(name):
        raise unknown("timm model", name, timm.list_models())
    try:
        config = timm.get_pretrained_cfg(name) if size else None
        # A transformer has to be built for its input size; a CNN has no such option.
        sized: Any = {"img_size": size} if config and config.fixed_input_size else {}
        return timm.create_model(name, pretrained=pretrained, num_classes=classes, **sized)
    except Exception as error:  # the hub's client raises many kinds
        raise BrittleError(
            f"Cannot load timm:{name} ({gist(error)}). Check the name and the connection."
        ) from None


def load_timm(name: str, weights: Weights) -> Model:
    net: Any = create_timm(name, pretrained=weights is None)
    if weights:
        head = weights[0].get(f"{net.pretrained_cfg.get('classifier')}.weight")
        if head is not None and len(head) != net.num_classes:
            net.reset_classifier(len(head))
        load_strictly(net, *weights)
    return describe_timm(net, f"timm:{name}")


def describe_timm(net: Any, name: str) -> Model:
    from timm.data.config import resolve_model_data_config

    config = resolve_model_data_config(net)
    channels, height, width = config["input_size"]
    if config["crop_mode"] == "border":
        raise BrittleError(f"{name} pads its input. Load it from a factory, with --size.")
    scaled = math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"])
    preprocessing = Preprocessing(
        size=(height, width),
        resize=scaled if config["crop_mode"] == "squash" or height != width else scaled[0],
        interpolation=config["interpolation"],
        channels=channels,
    )
    names = net.pretrained_cfg.get("label_names")
    if not names and net.num_classes == 1000:
        names = [name for _, name in imagenet_classes().values()]
    return Model(
        net,
        name,
        preprocessing=preprocessing,
        classes=names if names and len(names) == net.num_classes else None,
        mean=config["mean"],
        std=config["std"],
    )


def load_torchvision(name: str, weights: Weights) -> Model:
    """`resnet50` has its default weights, `resnet50.IMAGENET1K_V1` the named ones."""
    from torchvision import models

    architecture, _, version = name.partition(".")
    if architecture not in models.list_models(models):
        raise unknown("torchvision classifier", architecture, models.list_models(models))
    versions = models.get_model_weights(architecture).__members__
    if (chosen := versions.get(version.upper() or "DEFAULT")) is None:
        raise unknown(f"version of {architecture}", version, versions)
    classes = chosen.meta["categories"]
    if weights:
        options = {}
        if architecture in ("googlenet", "inception_v3"):  # as torchvision builds them for weights
            has_aux = any(key.lower().startswith("aux") for key in weights[0])
            options = {"transform_input": True, "aux_logits": has_aux, "init_weights": False}
        net = models.get_model(architecture, **options)
        head = weights[0].get(next(reversed(net.state_dict())))  # the last layer's bias
        if head is not None and len(head) != len(classes):
            net, classes = models.get_model(architecture, num_classes=len(head), **options), None
        load_strictly(net, *weights)
    else:
        try:
            net = models.get_model(architecture, weights=chosen)
        except OSError as error:
            raise BrittleError(
                f"Cannot download torchvision:{name} ({gist(error)}). Check the connection, "
                "or give a copy with --weights."
            ) from None
    recipe = chosen.transforms()
    preprocessing = Preprocessing(
        size=(recipe.crop_size[0], recipe.crop_size[-1]),
        resize=recipe.resize_size[0],
        interpolation=recipe.interpolation.value,
        channels=3,
    )
    return Model(
        net,
        f"torchvision:{name}",
        preprocessing=preprocessing,
        classes=classes,
        mean=recipe.mean,
        std=recipe.std,
    )


def load_hugging_face(name: str, weights: Weights) -> Model:
    try:
        import transformers
    except ImportError:
        raise BrittleError("hf: models need transformers. Run: pip install transformers") from None
    try:
        net, report = transformers.AutoModelForImageClassification.from_pretrained(
            name, output_loading_info=True, trust_remote_code=False
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise BrittleError(
            f"Cannot load hf:{name} ({gist(error)}). Check the name and the connection."
        ) from None
    if weights:
        load_strictly(net, *weights)
    elif any(not key.endswith("num_batches_tracked") for key in report["missing_keys"]):
        raise BrittleError(
            f"hf:{name} has no trained classifier head. Use an image-classification model."
        )
    return _describe_hugging_face(net, processor, f"hf:{name}")


def _describe_hugging_face(net: Any, processor: Any, name: str) -> Model:
    if hasattr(net, "timm_model"):
        return describe_timm(net.timm_model, name)
    size = {key: value for key, value in dict(processor.size).items() if value}
    resize: Any = size.get("shortest_edge") or (size.get("height"), size.get("width"))
    crop = resize if isinstance(resize, tuple) else (resize, resize)
    if getattr(processor, "crop_pct", None) and isinstance(resize, int):
        resize = int(resize / processor.crop_pct) if resize < 384 else crop  # ConvNeXt's rule
    elif getattr(processor, "do_center_crop", False):
        crop = processor.crop_size["height"], processor.crop_size["width"]
    resample = getattr(processor.resample, "value", processor.resample)
    preprocessing = Preprocessing.model_validate(
        {
            "size": crop,
            "resize": resize,
            "interpolation": Image.Resampling(resample).name.lower(),
            "crop_rounding": "down",
            "channels": getattr(net.config, "num_channels", 3),
        }
    )
    unit = 255 * processor.rescale_factor if processor.do_rescale else 255
    normalises = getattr(processor, "do_normalize", False)
    model = Model(
        net,
        name,
        preprocessing=preprocessing,
        classes=[net.config.id2label[i] for i in range(net.config.num_labels)],
        mean=[m / unit for m in (processor.image_mean if normalises else [0])],
        std=[s / unit for s in (processor.image_std if normalises else [1])],
    )
    _require_same_pixels(model, processor)
    return model


def _require_same_pixels(model: Model, processor: Any) -> None:
    """Processors have rules of their own, so check on a picture that ours does what theirs does."""
    ramp = Image.linear_gradient("L")
    bands = [ramp, ramp.rotate(90), Image.radial_gradient("L")]
    picture = model.preprocessing.coloured(Image.merge("RGB", bands).resize((500, 375)))
    theirs = processor(picture, return_tensors="pt")["pixel_values"][0]
    ours = model.preprocessing(picture) / 255
    if ours.shape != theirs.shape or (ours - (theirs * model.std + model.mean)).abs().max() > 0.012:
        raise BrittleError(
            f"{model.name} preprocesses images in a way that brittle cannot follow. Wrap it in a "
            "factory (FILE.py:FACTORY) that takes pixels, and give --size."
        )
