"""`auto` beside pyautoattack's standard version: images left, passes and time, in one run."""

from common import Counting, load, parser, right, timed
from pyautoattack import AutoAttack

import brittle
from brittle.budgets import parse_budget


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--norm", default="linf", choices=["linf", "l2", "l1"])
    arguments.add_argument("--eps", type=parse_budget, required=True)
    arguments.add_argument("--effort", default="standard")
    arguments.add_argument("--seeds", type=int, default=1)
    arguments.add_argument("--batch-size", type=int, default=250, help="for AutoAttack")
    arguments.add_argument("--alone", action="store_true", help="skip AutoAttack, which is slow")
    arguments.add_argument("--skip", type=int, default=0, help="leave out the first N of those")
    options = arguments.parse_args()
    model, x, y = load(options)
    x, y = x[options.skip :], y[options.skip :]
    print(f"{int(right(model, x, y).sum())} of {len(x)} right when clean")
    threat = {"norm": options.norm, "eps": options.eps}
    costs = []
    for seed in range(options.seeds):
        counting = Counting(model)
        result, seconds = timed(
            brittle.evaluate, counting, (x, y), effort=options.effort, seed=seed, **threat
        )
        costs.append((counting.passes.count, seconds))
        left, passes = result.curve[0].correct, counting.passes.count
        print(f"auto, seed {seed}: leaves {left}, {passes:,} passes, {seconds:.1f} s")
    if options.alone:
        return
    counting = Counting(model)
    peer = AutoAttack(
        counting, norm=options.norm.capitalize(), eps=options.eps, seed=0, device=x.device
    )
    (examples, _), seconds = timed(
        peer.run_standard_evaluation, x, y, batch_size=options.batch_size
    )
    passes, left = counting.passes.count, int(right(model, examples, y).sum())
    print(f"AutoAttack: leaves {left}, {passes:,} passes, {seconds:.1f} s")
    print(
        f"{passes / costs[0][0]:.0f} times the passes, {seconds / costs[0][1]:.0f} times the time"
    )


if __name__ == "__main__":
    main()
