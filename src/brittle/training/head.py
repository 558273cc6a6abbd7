"""A new linear head on a frozen backbone. Features are computed once, not once an epoch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional as F

from brittle.files import write_whole
from brittle.models.preflight import Trial
from brittle.models.torch.model import Model
from brittle.progress import Reporter
from brittle.training.corpus import Corpus
from brittle.workers import Workers

_CROPS = 2  # beside the plain view
_IMAGES_PER_FILE = 32
_DECAY = 3.0  # against the loss summed over images, on features of unit spread


def fit_head(
    model: Model, corpus: Corpus, seed: int, work: Path, workers: Workers, reporter: Reporter
) -> None:
    head = linear_head(model.net)
    device = head.weight.device
    blocks = torch.arange(len(corpus)).split(_IMAGES_PER_FILE)
    paths = [work / f"features-{number}.safetensors" for number in range(len(blocks))]
    todo = workers.from_leader(lambda: [i for i, path in enumerate(paths) if not path.exists()])
    done = (len(blocks) - len(todo)) * _IMAGES_PER_FILE
    with (
        model.borrowed(),
        _without(model, head),
        reporter.task("Computing features", len(corpus), done) as update,
    ):
        sample = corpus.views(blocks[0][:2], seed, 0, plain=True)[:, 0]
        backbone = model.examine(Trial(sample.to(device))).guide
        for number in todo[workers.rank :: workers.count]:
            views = corpus.views(blocks[number], seed, _CROPS, plain=True).to(device)
            features = backbone.logits(views.flatten(0, 1).flatten(1))
            write_whole(paths[number], save({"features": features.cpu().contiguous()}))
            done += workers.count * _IMAGES_PER_FILE
            update(min(len(corpus), done))
    workers.wait()
    features = torch.cat([load_file(path)["features"] for path in paths]).to(device)
    labels = corpus.labels.repeat_interleave(1 + _CROPS).to(device)
    weight, bias = _logistic_regression(features, labels, len(head.weight), _DECAY / len(corpus))
    with torch.no_grad():
        head.weight.copy_(weight.view_as(head.weight))
        head.bias.copy_(bias)


def linear_head(net: Any) -> Any:
    """A timm network's last layer, or None if it has no single linear one."""
    head: Any = net.get_classifier() if hasattr(net, "get_classifier") else None
    is_linear = isinstance(head, nn.Linear | nn.Conv2d) and head.weight[0, 0].numel() == 1
    return head if is_linear and head.bias is not None else None


@contextmanager
def _without(model: Model, head: nn.Module) -> Iterator[None]:
    name = next(name for name, layer in model.named_modules() if layer is head)
    model.set_submodule(name, nn.Identity())
    try:
        yield
    finally:
        model.set_submodule(name, head)


def _logistic_regression(
    features: Tensor, labels: Tensor, classes: int, decay: float
) -> tuple[Tensor, Tensor]:
    centre = features.mean(0)
    spread = (features - centre).std().clamp_min(1e-12)
    inputs = (features - centre) / spread
    weight = inputs.new_zeros(classes, inputs.shape[1], requires_grad=True)
    bias = inputs.new_zeros(classes, requires_grad=True)
    solver = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        solver.zero_grad()
        logits = F.linear(inputs, weight, bias)
        loss = F.cross_entropy(logits, labels) + decay * weight.square().sum()
        loss.backward()
        return loss

    solver.step(objective)
    scaled = weight.detach() / spread
    return scaled, bias.detach() - scaled @ centre
