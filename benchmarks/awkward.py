"""Small networks that trouble gradients, briefly trained so that `auto` can be tried on them.

`python benchmarks/awkward.py MNIST_TRAIN CIFAR_TRAIN` writes benchmarks/weights/. After that,
each is a MODEL, as in benchmarks/awkward.py:mnist_tanh.
"""

import argparse
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional as F

WEIGHTS = Path(__file__).parent / "weights"


class Steep(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(4 * x)


def two_convolutions(activation, channels=1, side=28):
    return nn.Sequential(
        nn.Conv2d(channels, 16, 4, 2, 1), activation(),
        nn.Conv2d(16, 32, 4, 2, 1), activation(),
        nn.Flatten(), nn.Linear(32 * (side // 4) ** 2, 100), activation(), nn.Linear(100, 10),
    )  # fmt: skip


def pooling():
    return nn.Sequential(
        nn.Conv2d(1, 8, 5, 1, 2), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(8, 16, 5, 1, 2), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 10),
    )  # fmt: skip


class Transformer(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 8, 8)
        self.places = nn.Parameter(0.02 * torch.randn(16, width))
        layer = nn.TransformerEncoderLayer(
            width, 4, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.layers = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 10))

    def forward(self, x):
        tokens = self.patches(4 * x - 2).flatten(2).transpose(1, 2) + self.places
        return self.head(self.layers(tokens).mean(1))


def deep(activation):
    widths = [3, 16, 16, 32, 32, 32, 64, 64, 64]
    layers = []
    for narrow, wide in pairwise(widths):
        stride = 2 if wide > narrow else 1
        layers += [nn.Conv2d(narrow, wide, 3, stride, 1), nn.BatchNorm2d(wide), activation()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def wide_pooling():
    layers = []
    for narrow, wide in pairwise([3, 16, 32, 64]):
        layers += [nn.Conv2d(narrow, wide, 3, 1, 1), nn.GroupNorm(4, wide), nn.LeakyReLU(0.1)]
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 10))


class Ensemble(nn.Module):
    """The logarithm of the clamped mean of three softmaxes."""

    def __init__(self):
        super().__init__()
        self.members = nn.ModuleList(deep(nn.ReLU) for _ in range(3))

    def forward(self, x):
        shares = torch.stack([member(x).softmax(1) for member in self.members])
        return shares.mean(0).clamp(min=1e-40).log()


def each_member(net, x, y, eps):
    return sum(attacked_loss(member, x, y, eps, steps=1) for member in net.members)


def attacked_loss(net, x, y, eps, steps):
    point = x + eps * (2 * torch.rand_like(x) - 1)
    for _ in range(steps):
        point = point.clamp(0, 1).detach().requires_grad_()
        (slope,) = torch.autograd.grad(F.cross_entropy(net(point), y), point)
        point = (point + 1.3 * eps / steps**0.7 * slope.sign()).clamp(x - eps, x + eps)
    return F.cross_entropy(net(point.clamp(0, 1).detach()), y)


def interval_loss(net, x, y, eps):
    """Interval bounds (Gowal et al. 2018), which leave a network flat around its images."""
    low, high = (x - eps).clamp(0, 1), (x + eps).clamp(0, 1)
    for layer in net:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            unsigned = {"weight": layer.weight.abs(), "bias": torch.zeros_like(layer.bias)}
            spread = torch.func.functional_call(layer, unsigned, (high - low) / 2)
            middle = layer((high + low) / 2)
            low, high = middle - spread, middle + spread
        else:
            low, high = layer(low), layer(high)
    worst = torch.where(F.one_hot(y, 10).bool(), low, high)
    return F.cross_entropy(net(x), y) + 0.2 * F.cross_entropy(worst, y)


one_step, three_steps = partial(attacked_loss, steps=1), partial(attacked_loss, steps=3)
steep_tanh, steep_sigmoid = partial(Steep, torch.tanh), partial(Steep, torch.sigmoid)

# The network, its loss, the L∞ budget that it is trained for, and the number of batches.
RECIPES = {
    "mnist_interval": (partial(two_convolutions, nn.ReLU), interval_loss, 0.2, 4000),
    "mnist_hardtanh": (partial(two_convolutions, nn.Hardtanh), interval_loss, 0.25, 4000),
    "mnist_pgd": (partial(two_convolutions, nn.ReLU), three_steps, 0.3, 1200),
    "mnist_pooling": (pooling, three_steps, 0.3, 900),
    "mnist_tanh": (partial(two_convolutions, steep_tanh), three_steps, 0.25, 900),
    "mnist_sigmoid": (partial(two_convolutions, steep_sigmoid), three_steps, 0.25, 900),
    "cifar_tanh": (partial(two_convolutions, steep_tanh, 3, 32), one_step, 4 / 255, 900),
    "cifar_transformer": (Transformer, one_step, 2 / 255, 1200),
    "cifar_silu": (partial(deep, nn.SiLU), one_step, 4 / 255, 1200),
    "cifar_pooling": (wide_pooling, one_step, 4 / 255, 1200),
    "cifar_ensemble": (Ensemble, each_member, 0.5 / 255, 1500),
}


def trained(name):
    net = RECIPES[name][0]()
    net.load_state_dict(load_file(WEIGHTS / f"{name}.safetensors"))
    return net.eval()


globals().update({name: partial(trained, name) for name in RECIPES})


def train(name, x, y):
    build, loss, eps, batches = RECIPES[name]
    torch.manual_seed(0)
    net = build()
    optimiser = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, batches)
    for batch in range(batches):
        rows = torch.randint(len(x), (64,))
        optimiser.zero_grad()
        loss(
            net,
            x[rows],
            y[rows],
            eps * min(1, 2 * batch / batches) ** (2 if loss is interval_loss else 1),
        ).backward()
        optimiser.step()
        schedule.step()
    save_file(net.state_dict(), WEIGHTS / f"{name}.safetensors")


def main():
    from common import tensors

    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("mnist")
    arguments.add_argument("cifar")
    WEIGHTS.mkdir(exist_ok=True)
    for kind, data in vars(arguments.parse_args()).items():
        x, y = tensors(data)
        for name in RECIPES:
            if name.startswith(kind):
                train(name, x, y)
                print(name, flush=True)


if __name__ == "__main__":
    main()
