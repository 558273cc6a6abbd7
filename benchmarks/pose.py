"""The search for the worst pose, beside a 31 × 5 × 5 grid that stops at a break."""

import torch
from common import Counting, load, parser, right

import brittle
from brittle.threats.changes import Pose


def grid(model, x, y, degrees):
    """The images that it leaves, and its passes."""
    pose = Pose().within((0, 1), tuple(x.shape[1:]))
    axes = (torch.linspace(-degrees, degrees, count) for count in (31, 5, 5))
    stands, passes = right(model, x, y), len(x)
    for parameters in torch.cartesian_prod(*axes).to(x):
        if not (count := int(stands.sum())):
            break
        moved = pose.render(x[stands].flatten(1), parameters.expand(count, -1))
        stands[stands.clone()] = right(model, moved.view(-1, *x.shape[1:]), y[stands])
        passes += count
    return int(stands.sum()), passes


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--degrees", type=float, default=15)
    options = arguments.parse_args()
    model, x, y = load(options)
    counted = Counting(model)
    (point,) = brittle.evaluate(counted, (x, y), change="pose", eps=options.degrees).curve
    left, passes = grid(model, x, y, options.degrees)
    print("| Right when clean | The grid leaves | auto leaves | Times fewer passes |")
    ratio = passes / counted.passes.count
    print(f"| {int(right(model, x, y).sum())} | {left} | {point.correct} | {ratio:.1f} |")


if __name__ == "__main__":
    main()
