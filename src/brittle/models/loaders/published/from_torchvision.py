"""torchvision's classifiers."""

import hashlib
from pathlib import Path
from typing import Any

from torch import nn
from torchvision import models
from torchvision.models.vision_transformer import interpolate_embeddings

from brittle.data.preprocessing import Preprocessing, Size
from brittle.errors import BrittleError, refusing, unknown
from brittle.models.loaders.checkpoint import Checkpoint
from brittle.models.loaders.published.sizes import failure_at, wrong_size
from brittle.models.loaders.weights import load_strictly, match
from brittle.models.torch.model import Model

# These two rescale their input if, and only if, they were built with the published weights.
_AUXILIARY_HEADS = {"googlenet": ("aux1.fc2", "aux2.fc2"), "inception_v3": ("AuxLogits.fc",)}
_SCRATCH = "scratch"


def load(name: str, weights: Checkpoint | None, size: Size | None) -> Model:
    """`resnet50` has its default weights, `resnet50.IMAGENET1K_V1` the named ones."""
    architecture, _, version = name.partition(".")
    if architecture not in models.list_models(models):
        raise unknown("torchvision classifier", architecture, models.list_models(models))
    versions = dict(models.get_model_weights(architecture).__members__)
    if weights and architecture in _AUXILIARY_HEADS:
        versions[_SCRATCH.upper()] = versions["DEFAULT"]
    if (chosen := versions.get(version.upper() or "DEFAULT")) is None:
        raise unknown(f"version of {architecture}", version, versions)
    recipe, classes = chosen.transforms(), chosen.meta["categories"]
    crop, count = (recipe.crop_size[0], recipe.crop_size[-1]), len(classes)

    if weights is None:
        net = _download(architecture, chosen)
    elif architecture in _AUXILIARY_HEADS:
        net = _with_auxiliary_heads(architecture, weights)
        count = net.fc.out_features
        if not version:
            version = _origin(architecture, net, weights, chosen)
            name = f"{architecture}.{version}"
        net.transform_input = version.lower() != _SCRATCH
    else:
        net, count = _for_weights(architecture, weights, count, size or crop, crop)
    if weights:
        load_strictly(net, weights)
    if size and size != crop and _size_options(architecture, size) and failure_at(net, 3, size):
        net = _resized(architecture, net, count, size)

    preprocessing = Preprocessing(
        size=crop,
        resize=recipe.resize_size[0],
        interpolation=recipe.interpolation.value,
        channels=3,
    )
    return Model(
        net,
        f"torchvision:{name}",
        preprocessing=preprocessing,
        classes=classes if count == len(classes) else None,
        mean=recipe.mean,
        std=recipe.std,
    )


def _download(architecture: str, chosen: Any) -> Any:
    remedy = "Check the connection, or give a copy with --weights."
    with refusing(f"Cannot download torchvision:{architecture}", remedy, OSError):
        return models.get_model(architecture, weights=chosen)


def _size_options(architecture: str, size: Size) -> dict[str, Any]:
    """Transformers are built for their input size. The others take any."""
    if architecture.startswith("vit_"):
        return {"image_size": size[0]}
    return {"input_size": size} if architecture.startswith("maxvit") else {}


def _build(architecture: str, classes: int, size: Size) -> Any:
    name, options = f"torchvision:{architecture}", _size_options(architecture, size)
    if "image_size" in options and size[0] != size[1]:
        raise wrong_size(name, size, "it takes only squares")
    try:
        return models.get_model(architecture, num_classes=classes, **options)
    except (AssertionError, ValueError) as error:
        raise wrong_size(name, size, error) from None


def _for_weights(
    architecture: str, weights: Checkpoint, classes: int, size: Size, published_size: Size
) -> tuple[nn.Module, int]:
    """A network for the file's number of classes, and for the size that it was trained at."""
    net = _build(architecture, classes, size)
    fit = match(net, weights)
    count = fit.class_count(classes)
    if "encoder.pos_embedding" in fit.misshapen and size != published_size:
        return _build(architecture, count, published_size), count
    if count != classes:
        net = _build(architecture, count, size)
    return net, count


def _resized(architecture: str, trained: Any, classes: int, size: Size) -> nn.Module:
    net: nn.Module = _build(architecture, classes, size)
    state = trained.state_dict()
    if architecture.startswith("vit_"):
        state = interpolate_embeddings(size[0], trained.patch_size, state)
    net.load_state_dict(state)
    if error := failure_at(net, 3, size):
        raise wrong_size(f"torchvision:{architecture}", size, error)
    return net


def _with_auxiliary_heads(architecture: str, weights: Checkpoint) -> Any:
    """People keep, drop or replace each head on its own, so each follows the file."""
    net = models.get_model(architecture, aux_logits=True, init_weights=False)
    found = match(net, weights).found
    for head in ("fc", *_AUXILIARY_HEADS[architecture]):
        if (weight := found.get(f"{head}.weight")) is not None:
            net.set_submodule(head, nn.Linear(net.get_submodule(head).in_features, len(weight)))
        elif head != "fc":
            setattr(net, head.partition(".")[0], None)
            net.aux_logits = False
    return net


def _origin(architecture: str, net: Any, weights: Checkpoint, published: Any) -> str:
    """The version that the weights started from. No file records `transform_input` itself."""
    with weights.path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    # A published file is named after the start of its checksum.
    if checksum.startswith(Path(published.url).stem.rpartition("-")[2]):
        return str(published.name)
    auxiliary = _AUXILIARY_HEADS[architecture][0]
    if net.aux_logits and net.get_submodule(auxiliary).out_features != net.fc.out_features:
        return str(published.name)  # only its main head was replaced
    if net.aux_logits and architecture == "googlenet":
        return _SCRATCH  # with the published weights, torchvision drops its auxiliary heads
    raise BrittleError(
        f"{weights.path} does not show how its input was scaled. Write torchvision:{architecture}."
        f"{published.name} if it was fine-tuned from the published weights (transform_input=True), "
        f"or torchvision:{architecture}.{_SCRATCH} if it was built without them."
    )
