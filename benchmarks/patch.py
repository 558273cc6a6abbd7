"""Training a patch beside ART's AdversarialPatchPyTorch. Both are scored in the same way."""

import numpy as np
import torch
from art.attacks.evasion import AdversarialPatchPyTorch
from art.estimators.classification import PyTorchClassifier
from common import parser, timed

import brittle
from brittle.attacks.patch import UniversalPatch
from brittle.data.labels import Classes, map_labels
from brittle.data.sources import open_parts, parts_of
from brittle.models.preflight import Trial
from brittle.progress import Reporter
from brittle.threats.patch import Patch, blank

AREA = 0.1


def others(model, samples, target):
    labels, _ = map_labels(samples, Classes(len(model.classes), model.classes))
    chosen = samples.take([i for i, label in enumerate(labels) if label != target])
    return chosen.pixels(model.preprocessing, (0, 1)).contiguous()


def with_brittle(model, x, target, steps):
    order = torch.randperm(len(x))

    def batch(step, count):
        return x[order[torch.arange(step * count, (step + 1) * count) % len(x)]].flatten(1)

    threat = Patch("round").within((0, 1), x.shape[1:])
    with model.borrowed():
        guide = model.examine(Trial(x[:2])).guide
        return UniversalPatch(AREA, "round", steps).train(
            guide, threat, target, batch, 0, lambda _: None
        )


def with_art(model, x, target, steps):
    shape, count = tuple(x.shape[1:]), len(model.classes)
    wrapped = PyTorchClassifier(
        model, torch.nn.CrossEntropyLoss(), shape, count, clip_values=(0, 1)
    )
    ours = blank("round", AREA, shape)
    width = ours.shape[-1] / shape[-1]
    attack = AdversarialPatchPyTorch(
        wrapped,
        scale_min=width * 0.6**0.5,  # the same range of areas
        scale_max=width * 1.3**0.5,
        learning_rate=0.05,  # its default of 5 is meant for pixels up to 255
        max_iter=max(1, round(steps * 8 / len(x))),
        batch_size=8,
        patch_shape=(shape[0], *ours.shape[1:]),
        verbose=False,
    )
    colours, _ = attack.generate(x.numpy(), np.eye(count)[[target] * len(x)])
    return torch.cat([torch.from_numpy(colours).float(), ours[-1:]])


def hit_rate(model, patch, x, target):
    keys, area = torch.arange(len(x), dtype=torch.int32), torch.full((len(x),), AREA)
    threat, flat = Patch("round").within((0, 1), x.shape[1:]).showing(patch), x.flatten(1)
    places = [threat.random(flat, area, keys + shift) for shift in (10**6, 10**7)]
    placed = torch.cat([threat.render(flat, place).view_as(x) for place in places])
    with torch.no_grad():
        return (
            torch.cat([model(part).argmax(1) == target for part in placed.split(16)]).float().mean()
        )


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--target", required=True)
    arguments.add_argument("--steps", type=int, default=80, help="brittle's, of 8 images each")
    arguments.add_argument("--art-steps", type=int, default=150)
    options = arguments.parse_args()
    torch.manual_seed(0)
    model = brittle.load_model(options.model).cpu()
    target = model.classes.index(options.target)
    train, test = (
        others(model, p, target) for p in open_parts(parts_of(options.data), Reporter(False), False)
    )
    tools = [("brittle", with_brittle, options.steps), ("ART", with_art, options.art_steps)]
    for name, tool, steps in tools:
        patch, seconds = timed(tool, model, train, target, steps)
        print(f"{name}: hits {hit_rate(model, patch, test, target):.1%} after {seconds:.0f} s")


if __name__ == "__main__":
    main()
