"""Examples that survive JPEG, as Pillow and the model alone see them, beside two usual ways."""

import io

import numpy as np
import torch
from common import Counting, load, parser, right, timed
from PIL import Image

import brittle
from brittle.budgets import parse_budget


def uploaded(x, quality):
    def again(levels):
        Image.fromarray(levels.squeeze()).save(file := io.BytesIO(), "JPEG", quality=quality)
        return np.atleast_3d(Image.open(file))

    levels = (255 * x.detach()).round().byte().permute(0, 2, 3, 1).cpu().numpy()
    return torch.from_numpy(np.stack([*map(again, levels)])).permute(0, 3, 1, 2).to(x) / 255


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--eps", type=parse_budget, default=2 / 255)
    arguments.add_argument("--quality", type=int, default=75)
    options = arguments.parse_args()
    model, x, y = load(options)
    attacked = right(model, uploaded(x, options.quality), y)
    print(f"| Attack | Fool it after JPEG, of {int(attacked.sum())} | Passes | Seconds |")

    def show(name, before=None, **settings):
        counted = Counting(model)
        judge = torch.nn.Sequential(before, counted) if before else counted
        result, seconds = timed(brittle.evaluate, judge, (x, y), eps=options.eps, **settings)
        survive = attacked & ~right(model, uploaded(result.adversarials(), options.quality), y)
        print(f"| {name} | {survive.sum()} | {counted.passes.count} | {seconds:.0f} |", flush=True)

    show("through", through=f"jpeg:{options.quality}")
    show("auto, which ignores the upload")
    step = brittle.BPDA(lambda images: uploaded(images, options.quality))
    show("PGD-50, straight through it", step, attack="pgd:steps=50")


if __name__ == "__main__":
    main()
