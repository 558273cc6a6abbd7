"""A new linear head on a frozen backbone. Features are computed once, not once an epoch."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save

from brittle.files import write_whole
from brittle.models.preflight import Trial
from brittle.models.torch.heads import DECAY, linear_head, logistic_regression, without
from brittle.models.torch.model import Model
from brittle.progress import Reporter
from brittle.training.corpus import Corpus
from brittle.workers import Workers

_CROPS = 2  # beside the plain view
_IMAGES_PER_FILE = 32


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
        without(model, head),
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
    weight, bias = logistic_regression(features, labels, len(head.weight), DECAY / len(corpus))
    with torch.no_grad():
        head.weight.copy_(weight.view_as(head.weight))
        head.bias.copy_(bias)
