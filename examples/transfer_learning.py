"""A transfer-learned ResNet-18 under one-step attacks; docs/study-transfer-learning.md.

python examples/transfer_learning.py muffin_chihuahua --target muffin --target chihuahua --out a
python examples/transfer_learning.py animals10 --target gallina --out b
"""

import argparse
from collections import Counter
from pathlib import Path

from matplotlib.figure import Figure

import brittle
from brittle.attacks import PGD

SMALL_BUDGETS = ["0.5/255", "1/255", "4/255"]
STUDY_BUDGETS = [0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3]


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |")


def mistakes(run, column):
    """(true class, predicted class) for each image that was right and is wrong at one budget."""
    names, attacked = run.model.classes, (image for image in run.images if image.outcomes)
    pairs = ((image.label, image.outcomes[0].classes[column]) for image in attacked)
    return [(names[label], names[guess]) for label, guess in pairs if guess not in (label, None)]


def plot(curves, path):
    figure = Figure((7.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        accuracy = [100 * point.correct / point.total for point in curve]
        style = {"color": "grey", "linestyle": "--"} if name == "noise" else {}
        axes.plot([255 * point.eps for point in curve], accuracy, marker="o", label=name, **style)
    axes.set_xscale("symlog", linthresh=0.5, linscale=0.3)
    ticks = [0, 0.5, 1, 4, 12.75, 25.5, 76.5]
    axes.set_xticks(ticks, ["0", "0.5/255", "1/255", "4/255", "0.05", "0.1", "0.3"])
    axes.set(xlabel="ε (L∞), each on its own", ylabel="Accuracy (%)", ylim=(-3, 103))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="class folders, or train and validation folders of them")
    parser.add_argument("--target", action="append", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="timm:resnet18.tv_in1k")
    parser.add_argument("--size", type=int, help="by default, the model's own")
    options = parser.parse_args()
    model = brittle.train(options.data, options.model, size=options.size, out=options.out / "model")

    def evaluate(**settings):
        return brittle.evaluate(model, options.data, keep_examples=False, **settings)

    one_step = {"attack": "fgsm", "eps": SMALL_BUDGETS + STUDY_BUDGETS, "pointwise": True}
    fgsm = evaluate(**one_step, out=options.out / "fgsm")
    noise = evaluate(**one_step | {"attack": "noise"})
    aimed = {name: evaluate(**one_step, target=name) for name in [*options.target, "least-likely"]}
    curves = {"FGSM": fgsm.curve, "noise": noise.curve}
    curves |= {f"one step to {target}": result.curve for target, result in aimed.items()}
    plot(curves, options.out / "accuracy.png")

    print(f"Images right, of {fgsm.curve[0].total}, and targets hit\n")
    row("ε", *curves, "FGSM's commonest error", "and commonest wrong class")
    row(*["---"] * (len(curves) + 3))
    for column, point in enumerate(fgsm.curve):
        cells = [
            p.correct if p.hits is None else f"{p.correct} ({p.hits}/{p.eligible} hit)"
            for p in (curve[column] for curve in curves.values())
        ]
        errors = mistakes(fgsm.run, column)
        pair = [f"{a} → {b} {n}/{len(errors)}" for (a, b), n in Counter(errors).most_common(1)]
        sink = [f"{b} {n}" for b, n in Counter(b for _, b in errors).most_common(1)]
        row(f"{point.eps:.3g}", *cells, *pair or [""], *sink or [""])

    print("\nTargets hit at 8/255\n")
    row("Target", "One step", "PGD-20")
    row(*["---"] * 3)
    for target in options.target:
        results = (
            evaluate(attack=attack, eps="8/255", target=target)
            for attack in ("fgsm", PGD(steps=20))
        )
        row(target, *(f"{result.curve[0].hits}/{result.curve[0].eligible}" for result in results))


if __name__ == "__main__":
    main()
