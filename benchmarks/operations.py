"""What `auto` asks of an accelerator: operations and waits for each call of the model.

It runs on the tests' simulated device, which counts and says nothing of real kernels.
"""

import sys
from pathlib import Path

import torch
from common import load, parser

import brittle
from brittle.models.torch.surrogate import Surrogate

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import simdevice


def gradient_operations(sim, model, x, blur):
    pixels = x.clone().requires_grad_()
    before = sim.ops.total()
    with Surrogate("none", pixels, blur):
        logits = model(pixels)
    torch.autograd.grad(logits.sum(), pixels)
    return sim.ops.total() - before


def counted(sim, model):
    """The rows of each call, and the operations inside the model, forward and backward."""
    rows, inside = [], [0]

    def enter(*_):
        inside[0] -= sim.ops.total()

    def leave(*_):
        inside[0] += sim.ops.total()

    def after(module, inputs, logits):
        leave()
        rows.append(len(logits))
        if logits.requires_grad and inputs[0].requires_grad:
            logits.register_hook(enter)
            inputs[0].register_hook(leave)

    model.net.register_forward_pre_hook(enter)
    model.net.register_forward_hook(after)
    return rows, inside


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--norm", default="linf")
    arguments.add_argument("--eps")
    options = arguments.parse_args()
    model, x, y = load(options)
    sim = simdevice.install(memory=40 * 2**30)
    model, some = model.to("sim").requires_grad_(False), x[:2].to("sim")
    plain, blurred = (gradient_operations(sim, model, some, b) for b in (None, some.new_ones(2)))
    print(f"A gradient takes {plain} operations, and {blurred} with blur")
    rows, inside = counted(sim, model)
    sim.ops.clear(), sim.syncs.clear()
    result = brittle.evaluate(model, (x, y), norm=options.norm, eps=options.eps)
    print(
        f"{len(rows):,} calls of {sum(rows) / len(rows):.0f} rows, each with "
        f"{(sim.ops.total() - inside[0]) / len(rows):.0f} operations outside the model and "
        f"{sim.syncs.total() / len(rows):.1f} waits; leaves {result.curve[-1].correct}"
    )


if __name__ == "__main__":
    main()
