"""Carlini and Wagner's attack beside Foolbox's, with the same steps and searches."""

import foolbox
import torch
from common import load, parser, right

import brittle
from brittle.attacks import CarliniWagner


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--steps", type=int, default=100)
    arguments.add_argument("--searches", type=int, default=5)
    options = arguments.parse_args()
    model, x, y = load(options)
    is_right = right(model, x, y)
    x, y = x[is_right], y[is_right]
    attack = CarliniWagner(options.steps, options.searches)
    ours = brittle.evaluate(model, (x, y), norm="l2", attack=attack).distances
    print(f"brittle: {int(ours.isfinite().sum())} of {len(x)} broken, median {ours.median():.3f}")
    for settings in ({}, {"stepsize": 0.1, "initial_const": 1.0}):
        peer = foolbox.attacks.L2CarliniWagnerAttack(options.searches, options.steps, **settings)
        _, examples, fooled = peer(
            foolbox.PyTorchModel(model, (0, 1), x.device), x, y, epsilons=None
        )
        theirs = (examples - x).flatten(1).norm(dim=1).where(fooled, torch.inf).cpu()
        both = ours.isfinite() & theirs.isfinite()
        print(
            f"Foolbox with {settings or 'its defaults'}: {int(fooled.sum())} broken; "
            f"ours over theirs {(ours / theirs)[both].log().mean().exp():.3f}"
        )


if __name__ == "__main__":
    main()
