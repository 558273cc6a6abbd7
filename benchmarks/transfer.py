"""Transfer from MODEL to others, beside torchattacks' transfer attacks at their defaults."""

import torch
import torchattacks
from common import Counting, load, parser, right

import brittle
from brittle.budgets import parse_budget

PEERS = (torchattacks.MIFGSM, torchattacks.DIFGSM, torchattacks.TIFGSM, torchattacks.VMIFGSM)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("judges", nargs="+", metavar="JUDGE")
    arguments.add_argument("--eps", type=parse_budget, default=8 / 255)
    options = arguments.parse_args()
    source, x, y = load(options)
    judges = [brittle.load_model(name) for name in options.judges]
    counted = Counting(source)

    def show(name, crafted):
        cells = [name, f"{counted.passes.count / len(x):.0f}"]
        for judge in judges:
            before = right(judge, x, y)
            cells.append(f"{(before & ~right(judge, crafted, y)).sum()} of {before.sum()}")
        print(f"| {' | '.join(cells)} |", flush=True)
        counted.passes.count = 0

    print(f"| Attack | Passes | {' | '.join(options.judges)} |")
    show("brittle", brittle.attack(counted, x, y, eps=options.eps, attack="transfer"))
    for peer in PEERS:
        torch.manual_seed(0)
        attack, batches = peer(counted, eps=options.eps), zip(x.split(8), y.split(8), strict=True)
        show(peer.__name__, torch.cat([attack(*batch).detach() for batch in batches]))


if __name__ == "__main__":
    main()
