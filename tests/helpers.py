import re
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import nn

import brittle

ORDERS = {"linf": torch.inf, "l2": 2, "l1": 1, "l0": 0}


def size(delta, norm):
    return torch.linalg.vector_norm(delta.flatten(1).double(), ORDERS[norm], dim=1)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def codes(result):
    return [finding.code for finding in result.run.findings]


class Wrapped(nn.Module):
    """`model` with a step before it, after it, or both."""

    def __init__(self, model, before=None, after=None):
        super().__init__()
        self.model, self.before, self.after = model, before or nn.Identity(), after or nn.Identity()

    def forward(self, x):
        return self.after(self.model(self.before(x)))


class Unchecked(brittle.attacks.Auto):
    """As a subclass it gets no second opinion."""


def bend(z, band):
    """Keeps every answer, but has the lead fall where it should rise, inside each band."""
    top, index = z.topk(2)
    lead = top[:, :1] - top[:, 1:]
    middle = ((lead.detach() / band).floor() + 0.5) * band
    return z.scatter_add(1, index[:, :1], middle - 0.7 * (lead - middle) - lead)


class Sign(brittle.BaseAttack):
    def forward(self, model, x, y, eps):
        x.requires_grad_()
        nn.functional.cross_entropy(model(x), y).backward()
        return (x + eps * x.grad.sign()).clamp(*self.bounds)


@dataclass
class Linear:
    model: nn.Module
    x: torch.Tensor
    y: torch.Tensor

    @property
    def data(self):
        return self.x, self.y

    def exact(self, norm):
        """Each image's true distance to the nearest boundary, inside the box [0, 1]."""
        weight = self.model[1].weight.detach().double()
        logits = self.model(self.x).detach().double()
        return torch.tensor(
            [
                min(
                    _to_plane(x.flatten().double(), weight[k] - weight[y], z[y] - z[k], norm)
                    for k in range(len(z))
                    if k != y
                )
                for x, y, z in zip(self.x, self.y, logits, strict=True)
            ]
        )


def _to_plane(x, w, gap, norm):
    room, slope = torch.where(w > 0, 1 - x, x), w.abs()
    if norm == "l0":
        return float(((room * slope).sort(descending=True).values.cumsum(0) <= gap).sum() + 1)
    if norm == "l1":
        slope, order = slope.sort(descending=True)
        gains = room[order] * slope
        return float(((gap - (gains.cumsum(0) - gains)).clamp_min(0).minimum(gains) / slope).sum())
    way, low, high = slope if norm == "l2" else torch.ones_like(x), 0.0, 100.0
    for _ in range(50):
        step = (low + high) / 2
        low, high = (low, step) if (way * step).minimum(room) @ slope > gap else (step, high)
    return float(size((way * high).minimum(room)[None], norm))


def linear_problem(classes=5, count=12, shape=(3, 6, 6), seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randint(20, 236, (count, *shape), generator=generator) / 255
    layer = nn.Linear(x[0].numel(), classes)
    with torch.no_grad():
        layer.weight.copy_(torch.randn(layer.weight.shape, generator=generator))
        layer.bias.copy_(-0.5 * layer.weight.sum(1) - 20)  # negative logits break naive margins
    model = nn.Sequential(nn.Flatten(), layer)
    return Linear(model, x, model(x).argmax(1))


def colour_picture(channel, seed, size=(24, 20)):
    pixels = np.random.default_rng(seed).integers(70, 150, (size[1], size[0], 3))
    pixels[..., channel] += 35
    return Image.fromarray(pixels.astype(np.uint8))


def write_colours(root, names, count):
    """Class i is brighter in channel 2 − i, so sorted names run blue, green, red."""
    for number, name in enumerate(names):
        (root / name).mkdir(parents=True)
        for i in range(count):
            colour_picture(2 - number % 3, 100 * number + i).save(root / name / f"{i}.png")
    return root
