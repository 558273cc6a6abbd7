"""What each round of `auto` is worth: the images that only it breaks, and the passes that it takes.

An image's result does not depend on the others, so a run without a round needs only the images
that fell in it or after it.
"""

import argparse
from collections import Counter
from dataclasses import dataclass, replace
from unittest.mock import patch

from common import load

import brittle
from brittle.attacks import Auto
from brittle.attacks.auto.race import Race
from brittle.attacks.auto.rounds import STANDARD
from brittle.randomness import image_keys


def kind(round_):
    """The creeps differ only in which lanes enter, and stand in for one another."""
    return "creep" if round_.name.startswith("creep") else round_.name


ROUNDS = list(dict.fromkeys(map(kind, STANDARD.at_budget)))


@dataclass(frozen=True)
class Without(Auto):
    """As a subclass it gets no second opinion, which would hide a loss."""

    dropped: str = ""

    @property
    def course(self):
        rounds = [round_ for round_ in STANDARD.at_budget if kind(round_) != self.dropped]
        return replace(STANDARD, at_budget=rounds)


def watched(evaluate):
    """The result, each round's passes, and for each the keys of the images that came to it."""
    passes, standing, play = Counter(), {name: set() for name in ROUNDS}, Race.play

    def watch(race, round_, salt):
        meter, rows = race.oracle.guide.meter, race.rows
        before = meter.forwards + meter.backwards
        standing[kind(round_)] |= set(rows.key[~race.oracle.broken(rows)].tolist())
        play(race, round_, salt)
        passes[kind(round_)] += meter.forwards + meter.backwards - before

    with patch.object(Race, "play", watch):
        return evaluate(), passes, standing


def ablate(case, seed):
    name, data, norm, eps, first = case.split(",")
    model, x, y = load(argparse.Namespace(model=name, data=data, first=int(first), limit=None))

    def evaluate(chosen=slice(None), dropped=""):
        options = {"norm": norm, "eps": eps, "seed": seed, "pictures": 0}
        return brittle.evaluate(
            model, (x[chosen], y[chosen]), attack=Without(dropped=dropped), **options
        )

    whole, passes, standing = watched(evaluate)
    keys, lost = image_keys(x, seed).tolist(), Counter()
    for dropped in ROUNDS:
        at_stake = [
            image
            for image, key in enumerate(keys)
            if key in standing[dropped] and whole.distances[image].isfinite()
        ]
        if at_stake and passes[dropped]:
            lost[dropped] = evaluate(at_stake, dropped).curve[0].correct
    print(f"{name}, {norm} {eps}: leaves {whole.curve[0].correct}, {whole.passes:,} passes")
    print("  lost without: " + ", ".join(f"{r} {n}" for r, n in lost.items() if n), flush=True)
    return lost, {name: count / whole.passes for name, count in passes.items()}


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("cases", nargs="+", metavar="MODEL,DATA,NORM,EPS,FIRST")
    arguments.add_argument("--seed", type=int, default=0)
    options = arguments.parse_args()
    results = [ablate(case, options.seed) for case in options.cases]
    print("\n| Round | Images lost without it | In how many cases | Mean share of passes |")
    for name in ROUNDS:
        losses = [lost[name] for lost, _ in results]
        share = sum(shares.get(name, 0) for _, shares in results) / len(results)
        print(f"| {name} | {sum(losses)} | {sum(map(bool, losses))} | {share:.1%} |")


if __name__ == "__main__":
    main()
