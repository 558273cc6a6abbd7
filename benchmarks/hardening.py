"""What `train` gains and costs on held-out images, judged by `auto` at standard effort.

python benchmarks/hardening.py timm:resnet18.tv_in1k animals10 --adversarial pgd --eps 1/255
python benchmarks/hardening.py timm:resnet18.tv_in1k animals10 --against blur,jpeg --fine-tune

A timm model gets its new head first, as the model to start from.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from common import Passes, timed

import brittle
from brittle.threats.changes import make_change


def counted(model):
    """Counts images through every copy of the model, forward and backward."""
    passes = Passes()

    def count(batch):
        passes.count += len(batch)

    def after(module, inputs, output):
        scores = getattr(output, "logits", output)
        count(scores)
        if scores.requires_grad:
            scores.register_hook(count)

    model.net.register_forward_hook(after)
    return passes


def accuracies(model, data, unseen_by, options):
    def right(**threat):
        result = brittle.evaluate(model, data, unseen_by=unseen_by, limit=options.limit, **threat)
        return result, result.accuracy(threat["eps"])

    result, clean = right(eps=0)
    found = {"clean": clean}
    for name in options.against.split(",") if options.against else ():
        strong = (
            make_change(name).within(model.bounds, result.run.model.input_shape).strengths.strong
        )
        found[name] = right(change=name, eps=strong, pointwise=True)[1]
    if options.adversarial:
        found["attacked"] = right(eps=options.eps)[1]
    return found, len(result.run.images)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", metavar="DATA")
    for name in ("--adversarial", "--eps", "--against"):
        parser.add_argument(name)
    parser.add_argument("--fine-tune", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--limit", type=int, help="the most held-out images to judge on")
    options = parser.parse_args()
    aims = {
        key: value for key, value in vars(options).items() if key not in ("model", "data", "limit")
    }
    with TemporaryDirectory() as scratch:
        head, out = Path(scratch, "head"), Path(scratch, "hardened")
        if options.model.startswith("timm:"):
            start = brittle.train(options.data, options.model, out=head)
        else:
            start = brittle.load_model(options.model)
        passes = counted(start)
        trained, seconds = timed(brittle.train, options.data, start, out=out, **aims)
        images = json.loads((out / "model.json").read_text())["training"]["images"]
        cost = f"{passes.count / images:.0f} passes for each of {images:,} images, {seconds:.0f} s"
        (before, total), (after, _) = (
            accuracies(m, options.data, out, options) for m in (start, trained)
        )
    print(trained.summary)
    changes = (f"{name} {before[name]:.1%} → {after[name]:.1%}" for name in before)
    print(f"On {total:,} held out: {', '.join(changes)}; {cost}")


if __name__ == "__main__":
    main()
