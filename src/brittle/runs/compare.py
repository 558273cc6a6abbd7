"""Runs side by side, image by image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import and_

from brittle.errors import BrittleError, listing
from brittle.runs.curves import Tally, at_most
from brittle.runs.intervals import paired_interval
from brittle.runs.schema import PER_IMAGE, Run


@dataclass(frozen=True)
class Difference:
    """A run against the first one, at one budget."""

    run: str
    eps: float
    before: int
    gained: int  # images that only this run gets right
    lost: int  # images that only the first run gets right
    total: int

    @property
    def after(self) -> int:
        return self.before + self.gained - self.lost

    @property
    def change(self) -> float:
        return (self.gained - self.lost) / self.total

    @property
    def interval(self) -> tuple[float, float]:
        return paired_interval(self.gained, self.lost, self.total)


@dataclass(frozen=True)
class Comparison:
    names: list[str]
    runs: list[Run]
    budgets: list[float]
    differences: list[Difference]
    notes: list[str]


def compare_runs(
    names: Sequence[str], runs: Sequence[Run], budgets: Sequence[float] | None = None
) -> Comparison:
    if len(runs) < 2:
        raise BrittleError("A comparison needs at least two runs, the reference first.")
    stopped = [name for name, run in zip(names, runs, strict=True) if run.stopped]
    runs = _on_shared_images(runs)
    for name, run in zip(names, runs, strict=True):
        _require_comparable(names[0], runs[0], name, run)
    shared = _shared_budgets(runs, budgets)
    differences = []
    for eps in shared:
        before = Tally.of(runs[0]).correct(eps)
        for name, run in zip(names[1:], runs[1:], strict=True):
            after = map(and_, Tally.of(run).correct(eps), _same_truth(runs[0], run), strict=True)
            pairs = list(zip(before, after, strict=True))
            gained, lost = pairs.count((False, True)), pairs.count((True, False))
            differences.append(Difference(name, eps, sum(before), gained, lost, len(pairs)))
    notes = [
        str(finding.about(name))
        for name, run in zip(names, runs, strict=True)
        for finding in run.findings
    ]
    if attacks_differ(runs):
        notes.insert(0, "The runs used different attacks, which may explain a difference.")
    if stopped:
        notes.append(
            f"{listing(stopped)} stopped at a time limit, so the comparison is on the "
            f"{len(runs[0].images):,} images that every run holds."
        )
    if not runs[0].data.labelled:
        notes.append(f"There are no labels, so the clean answers of {names[0]} count as right.")
    return Comparison(list(names), list(runs), shared, differences, notes)


def attacks_differ(runs: Sequence[Run]) -> bool:
    every = [run.settings for run in runs]
    return len({(repr(each.attacks), each.source, each.queries) for each in every}) > 1


def was_measured(run: Run, eps: float) -> bool:
    budgets = run.settings.eps
    if budgets is None or eps == 0:  # a change is searched only as far as it leaves the subject
        return not run.settings.change or eps <= at_most(run.curve[-1].eps)
    return any(math.isclose(eps, budget, rel_tol=1e-6) for budget in budgets)


def _on_shared_images(runs: Sequence[Run]) -> list[Run]:
    """Runs on the same data take it in the same order, so each holds the shortest one's images."""
    shortest = min(runs, key=lambda run: len(run.images))
    if not shortest.stopped:
        return list(runs)
    whole = shortest.stopped.digest
    return [
        _cut_down(run, shortest) if (run.stopped or run.data).digest == whole else run
        for run in runs
    ]


def _cut_down(run: Run, shortest: Run) -> Run:
    # Names tell copies of one image apart, but the same data may come under other names.
    has_names = {image.name for image in shortest.images} <= {image.name for image in run.images}
    images, remaining = [], iter(run.images)
    for wanted in shortest.images:
        for image in remaining:
            if image.digest == wanted.digest and (image.name == wanted.name or not has_names):
                images.append(image)
                break
        else:
            return run
    tally, budgets = Tally(images, run.settings), [point.eps for point in run.curve]
    attacks = range(len(run.series))
    changes = {
        "images": images,
        "data": run.data.model_copy(update={"digest": shortest.data.digest}),
        "curve": tally.curve(budgets),
        "series": [Tally(images, run.settings, i).series(budgets) for i in attacks],
        "summary": run.summary and tally.summary(),
        "gallery": [],
    }
    return run.model_copy(update=changes)


def _same_truth(first: Run, run: Run) -> list[bool]:
    """Without labels each run is right by its own lights, so the first one's have to decide."""
    if first.data.labelled:
        return [True] * len(run.images)
    pairs = zip(first.images, run.images, strict=True)
    return [first.model.classes[a.label] == run.model.classes[b.label] for a, b in pairs]


def _require_comparable(first_name: str, first: Run, name: str, run: Run) -> None:
    if run.kind != "evaluate":
        raise BrittleError(f"{name} is from `brittle {run.kind}`. Compare runs of `evaluate`.")
    if run.data.digest != first.data.digest:
        raise BrittleError(
            f"{first_name} and {name} are on different images or labels ({len(first.images)} from "
            f"{first.data.name}, {len(run.images)} from {run.data.name}). Evaluate both models on "
            "the same DATA, with the same --limit."
        )
    for aspect, theirs in threat_of(run).items():
        if theirs != (ours := threat_of(first)[aspect]):
            raise BrittleError(
                f"{first_name} and {name} face different threats: the {aspect} is {ours!s:.80} "
                f"in one and {theirs!s:.80} in the other. Evaluate both with the same settings, "
                "or give --table for a column each."
            )


def threat_of(run: Run) -> dict[str, object]:
    settings = run.settings
    is_in_shares = settings.change and run.wording.unit != " px"
    means_the_same_at_any_size = settings.norm == "linf" or is_in_shares
    return {
        "threat": settings.threat,
        "change": settings.change or "none",
        "norm": settings.norm,
        "step before the model": settings.through or "none",
        "pixel range": list(settings.bounds),
        "target": settings.target,
        "reject class": run.reject_name,
        "list of targets": settings.target == PER_IMAGE and [i.target for i in run.images],
        "kind of curve": "pointwise" if Tally.of(run).pointwise else "worst case",
        "meaning of ε": "a budget" if settings.eps_is_budget else "a step size",
        "input shape": None if means_the_same_at_any_size else run.model.input_shape,
    }


def _shared_budgets(runs: Sequence[Run], asked: Sequence[float] | None) -> list[float]:
    widest = max(runs, key=lambda run: (run.settings.eps is not None, run.curve[-1].eps))
    offered = asked or sorted({0.0, *(point.eps for point in widest.curve)})
    shared = [eps for eps in offered if all(was_measured(run, eps) for run in runs)]
    if (asked and len(shared) < len(asked)) or (not any(shared) and any(offered)):
        raise BrittleError(
            "The runs were not all attacked at the same budgets. Evaluate them with the same "
            "--eps, or with none to get whole curves."
        )
    return shared
