"""The smallest perturbations that `auto` finds, against distances from another tool."""

import json
from pathlib import Path

import torch
from common import Counting, load, parser, timed

import brittle


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--norm", default="linf")
    arguments.add_argument(
        "--against",
        type=Path,
        help='JSON lines, each with "model" (the end of MODEL), "norm", and "distance" by image',
    )
    options = arguments.parse_args()
    model, x, y = load(options)
    counting = Counting(model)
    result, seconds = timed(brittle.evaluate, counting, (x, y), norm=options.norm)
    attacked = result.distances[result.distances > 0]
    print(
        f"{int(attacked.isfinite().sum())} of {len(attacked)} broken, "
        f"median {attacked.median():.4g}, "
        f"{counting.passes.count / len(attacked):.0f} passes each, {seconds:.1f} s"
    )
    if options.against:
        best = torch.full_like(result.distances, torch.inf)
        for record in map(json.loads, options.against.read_text().splitlines()):
            if options.model.endswith(record["model"]) and record["norm"] == options.norm:
                for image, distance in record["distance"].items():
                    best[int(image)] = min(best[int(image)], distance or torch.inf)
        ratios = (result.distances / best)[best.isfinite()]
        print(f"geometric mean of ours over the best of theirs: {ratios.log().mean().exp():.3f}")


if __name__ == "__main__":
    main()
