"""`auto` on a model that is only asked, beside Foolbox and ART, on the images that it gets right.

Without --eps the model gives labels alone, and distances are compared with HopSkipJump's. With it,
the model gives scores, and successes are compared with Square's.
"""

import peers_by_queries as peers
import torch
from common import load, parser, right, timed

import brittle
from brittle.budgets import parse_budget


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--norm", default="l2")
    arguments.add_argument("--eps", type=parse_budget)
    arguments.add_argument("--source")
    arguments.add_argument("--queries", type=int, default=300)
    arguments.add_argument("--peer-queries", type=int, default=3000)
    options = arguments.parse_args()
    model, x, y = load(options)
    is_right = right(model, x, y)
    x, y, eps = x[is_right], y[is_right], options.eps
    seen = []

    def asked(images):
        seen.append(len(images))
        scores = model(torch.from_numpy(images)).numpy()
        return scores if eps else scores.argmax(1)

    def show(name, queries, distances, seconds):
        if eps:
            outcome = f"{int((distances <= 1.0001 * eps).sum())} of {len(x)} fooled"
        else:
            mean, ratio = (float(d.log().mean().exp()) for d in (distances, ours / distances))
            outcome = f"distance {mean:.4g}, ours over it {ratio:.3f}, on {len(x)} images"
        print(f"| {name} | {queries:,} | {outcome} | {seconds:.0f} s |", flush=True)

    keywords = {"norm": options.norm, "eps": eps, "source": options.source}
    names = [*map(str, range(model(x[:1]).shape[1]))] if not options.source else None
    result, seconds = timed(
        brittle.evaluate, asked, (x, y), queries=options.queries, classes=names, **keywords
    )
    assert sum(seen) == result.queries.sum() and result.queries.max() <= options.queries
    show("brittle", options.queries, ours := result.distances, seconds)
    attacks = [peers.art_square] if eps else [peers.foolbox_hop_skip_jump, peers.art_hop_skip_jump]
    for attack in attacks:
        found = timed(attack, model, x, y, options.norm, options.peer_queries, eps)
        show(attack.__name__, options.peer_queries, *found)


if __name__ == "__main__":
    main()
