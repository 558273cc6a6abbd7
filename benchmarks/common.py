"""What the benchmarks share. The peers are installed by `make peers`."""

import argparse
import time
from dataclasses import dataclass

import torch
from torch import nn

import brittle
from brittle.data.labels import Classes, map_labels
from brittle.data.preprocessing import Preprocessing
from brittle.data.sources import open_data


def parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--first", type=int, help="use the first N images")
    parser.add_argument("--limit", type=int, help="use a seeded sample of N images")
    return parser


def load(options):
    """The model, taking pixels from 0 to 1, and the images and labels as tensors."""
    model = brittle.load_model(options.model)
    samples = open_data(options.data).limited(options.limit, 0)
    samples = samples.take(range(min(len(samples), options.first or len(samples))))
    device = model.home()
    x = samples.pixels(model.preprocessing, (0, 1)).contiguous().to(device)
    labels, _ = map_labels(samples, Classes(model(x[:1]).shape[1], model.classes))
    return model, x, torch.tensor(labels, device=device)


def tensors(data):
    """Images as they are, and labels that are class numbers."""
    samples = open_data(data)
    labels, _ = map_labels(samples, Classes(10, None))
    return samples.pixels(Preprocessing(), (0, 1)).contiguous(), torch.tensor(labels)


def timed(work, *arguments, **options):
    began = time.perf_counter()
    result = work(*arguments, **options)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result, time.perf_counter() - began


def right(model, x, y):
    with torch.no_grad():
        return torch.cat([model(batch).argmax(1) for batch in x.split(16)]) == y


@dataclass
class Passes:
    count: int = 0

    def __deepcopy__(self, memo):
        return self  # so that passes through a tuned copy are counted too


class Counting(nn.Module):
    """Counts images through the model, forward and backward, the same way for every tool."""

    def __init__(self, model):
        super().__init__()
        self.model, self.passes = model, Passes()
        self.eval()

    def forward(self, x):
        logits = self.model(x)
        self._add(logits)
        if logits.requires_grad:
            logits.register_hook(self._add)
        return logits

    def _add(self, batch):
        self.passes.count += len(batch)
