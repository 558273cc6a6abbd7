"""Three greedy gradient attacks, written from scratch; docs/study-greedy-gradients.md.

python examples/greedy_gradients.py mnist --model mlp --out a
python examples/greedy_gradients.py cifar10 --model cifar-resnet --out b
"""

import argparse
from pathlib import Path
from statistics import median, quantiles

import torch
from matplotlib.figure import Figure
from torch.nn import functional as F

import brittle

BUDGETS = [step / 10 for step in range(11)]


def gradient(model, x, y):
    x = x.detach().requires_grad_()
    loss = F.cross_entropy(model(x), y, reduction="sum")  # a mean would depend on the batch size
    return torch.autograd.grad(loss, x)[0]


class Raw(brittle.BaseAttack):
    norm = "l2"
    bounded = False  # ε is a step size here, not a limit on the distance

    def forward(self, model, x, y, eps):
        return (x + eps * gradient(model, x, y)).clamp(*self.bounds)


class Normalised(brittle.BaseAttack):
    norm = "l2"

    def forward(self, model, x, y, eps):
        direction = F.normalize(gradient(model, x, y).flatten(1), eps=1e-20).view_as(x)
        return (x + eps * direction).clamp(*self.bounds)


class Sign(brittle.BaseAttack):
    def forward(self, model, x, y, eps):
        return (x + eps * gradient(model, x, y).sign()).clamp(*self.bounds)


class Repeated(Normalised):
    """Small normalised steps, each image stopping as soon as its label changes."""

    def forward(self, model, x, y, eps):
        x, steps = x.clone(), 50
        for _ in range(steps):
            right = model(x).argmax(1) == y
            if not right.any():
                break
            x[right] = super().forward(model, x[right], y[right], eps / steps).detach()
        return x


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="what to train on; its held-out part is attacked")
    parser.add_argument("--model", default="mlp", help="mlp, cifar-resnet, or a trained folder")
    parser.add_argument("--limit", type=int, default=200)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    model = options.model
    if not Path(model).is_dir():
        model = brittle.train(options.data, model, out=options.out / "model")
    common = {"bounds": (-1, 1), "limit": options.limit}

    def evaluate(attack, norm, **settings):
        return brittle.evaluate(model, options.data, attack=attack, norm=norm, **common, **settings)

    figure = Figure((7.5, 4), layout="constrained")
    axes = figure.subplots()
    row("Attack", *(f"Accuracy, L2 reached at ε = {eps}" for eps in (0.1, 0.5, 1.0)))
    row(*["---"] * 4)
    meanings = {"Raw": "ε is a step size", "Normalised": "ε in L2", "Sign": "ε in L∞"}
    for attack in (Raw(), Normalised(), Sign()):
        result = evaluate(attack, attack.norm, eps=BUDGETS, pointwise=True)
        label = f"{attack.label} ({meanings[attack.label]})"
        axes.plot(BUDGETS, [100 * result.accuracy(eps) for eps in BUDGETS], marker="o", label=label)
        attack.bounded = False  # to measure every attack with one ruler, L2
        lengths = evaluate(attack, "l2", eps=[0.1, 0.5, 1.0]).run.series[0].sizes
        cells = zip((0.1, 0.5, 1.0), lengths, strict=True)
        row(label, *(f"{result.accuracy(eps):.1%}, {length:.2g}" for eps, length in cells))
    axes.set(xlabel="ε, on pixels from −1 to 1", ylabel="Accuracy (%)", ylim=(-3, 103))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(options.out / "accuracy.png", dpi=100)
    for attack, eps in ((Raw(), 1.0), (Normalised(), 1.0), (Sign(), 0.2)):
        attack.visualize(
            model, options.data, eps, path=options.out / f"{attack.label}.png", **common
        )

    lengths = []

    class Measuring(brittle.BaseAttack):
        def forward(self, model, x, y, eps):
            lengths.extend(gradient(model, x, y).flatten(1).norm(dim=1).tolist())
            return x

    clean = evaluate(Measuring(), "l2", eps=1, pictures=0)
    deciles = quantiles(lengths, n=10)
    print(f"\nClean accuracy: {clean.accuracy(0):.1%} of {clean.curve[0].total} images.")
    print("Gradient length, 10th, 50th and 90th percentile:", *(f"{d:.2g}" for d in deciles[::4]))

    print()
    row("Attack", "Fooled", "Median L2 distance")
    row(*["---"] * 3)
    ladder = [0.01 * 1.1**step for step in range(75)]  # the first rung that fools is the distance
    searches = {
        "Normalised, one step of the best size": evaluate(Normalised(), "l2", eps=ladder),
        "Repeated": evaluate(Repeated(), "l2", eps=[1, 3, 10]),
        **{name: evaluate(name, "l2") for name in ("deepfool", "fmn", "auto")},
    }
    for name, found in searches.items():
        distances = found.distances[found.distances > 0]
        row(name, f"{distances.isfinite().float().mean():.0%}", f"{median(distances.tolist()):.3g}")


if __name__ == "__main__":
    main()
