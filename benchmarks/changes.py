"""The search for each image's mildest everyday change, beside a scan of 100 steps."""

import torch
from common import Counting, load, parser
from torch import nn

import brittle
from brittle.threats.changes import CHANGES


class Labels(nn.Module):
    """Hides the scores."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        logits = self.model(x)
        return nn.functional.one_hot(logits.argmax(1), logits.shape[1]).float()


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--changes", default=",".join(c for c in CHANGES if c != "pose"))
    options = arguments.parse_args()
    model, x, y = load(options)
    print("| Change | On scores: most points above the scan, passes | On labels |")
    for change in options.changes.split(","):
        if CHANGES[change]().within((0, 1), tuple(x.shape[1:])).obstacle():
            continue
        found = []
        for counted in (Counting(model), Counting(Labels(model))):
            result = brittle.evaluate(counted, (x, y), change=change, keep_examples=False)
            found.append((result, counted.passes.count / len(x)))
        steps = torch.linspace(0, result.curve[-1].eps, 101).tolist()
        scan = brittle.evaluate(model, (x, y), change=change, eps=steps, pointwise=True)
        cells = [
            f"{100 * max(result.accuracy(e) - worst(scan, e) for e in steps):z.1f}, {passes:.1f}"
            for result, passes in found
        ]
        print(f"| {change} | {' | '.join(cells)} |", flush=True)


def worst(scan, eps):
    """The share that no step up to `eps` has broken."""
    return float((scan.distances > eps * (1 + 1e-6)).float().mean())


if __name__ == "__main__":
    main()
