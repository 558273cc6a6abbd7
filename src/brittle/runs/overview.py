"""Many runs as one table: a row for each model, a column for each threat, seeds in a cell."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import mean, stdev
from typing import NamedTuple

from brittle.errors import BrittleError, listing
from brittle.runs.compare import threat_of, was_measured
from brittle.runs.curves import Tally
from brittle.runs.schema import Run
from brittle.runs.trust import doubts

_ABOUT_THE_DATA = {
    "unlabelled", "trained-on", "skipped-files", "duplicates", "few-classes", "unfinished",
}  # fmt: skip


@dataclass
class Cell:
    values: dict[tuple[int, int], float] = field(default_factory=dict)  # by model and seed
    doubts: set[str] = field(default_factory=set)

    @property
    def mean(self) -> float:
        return mean(self.values.values())

    @property
    def spread(self) -> float | None:
        has_one = len(self.values) > 1 and math.isfinite(self.mean)
        return stdev(self.values.values()) if has_one else None


class Column(NamedTuple):
    measure: str
    aspects: tuple[tuple[str, str], ...]  # all else that has to be the same within it
    eps: float | None  # None for the median distance, where the others have an accuracy
    images: int


@dataclass(frozen=True)
class Overview:
    models: list[str]
    columns: list[Column]
    cells: dict[tuple[str, Column], Cell]
    attacks: list[str]

    def title(self, column: Column) -> str:
        """With whatever tells it from other columns of the same measure."""
        alike = [dict(other.aspects) for other in self.columns if other.measure == column.measure]
        telling = [f"{k}: {v}" for k, v in column.aspects if any(a.get(k) != v for a in alike)]
        return column.measure + (f" ({', '.join(telling)})" if telling else "")


def overview(
    runs: Sequence[Run],
    names: Sequence[str] | None,
    eps: Sequence[float] | None,
    accepted: Collection[str],
) -> Overview:
    """Runs of one name share a row, so models from several training seeds can be averaged too."""
    models = [next(i for i, first in enumerate(runs) if _same_model(first, run)) for run in runs]
    names = names or _model_names(runs, models)
    attacks = list(dict.fromkeys(map(_attack, runs)))
    cells, data = dict[tuple[str, Column], Cell](), dict[object, Run]()
    for name, model, run in zip(names, models, runs, strict=True):
        if run.kind != "evaluate":
            raise BrittleError(f"{name} is from `brittle {run.kind}`. Give runs of `evaluate`.")
        found = {doubt.code for doubt in doubts(run)} - {*accepted, *run.accepted}
        for column, value in _measured(run, eps, names_attack=len(attacks) > 1):
            _require_same_images(data.setdefault(column._replace(images=0), run), run, column)
            cell = cells.setdefault((name, column), Cell())
            key = model, 0 if column.eps == 0 else run.settings.seed
            cell.values[key] = min(value, cell.values.get(key, value))  # a repeat is no new seed
            cell.doubts |= found & _ABOUT_THE_DATA if column.eps == 0 else found
    columns = list(dict.fromkeys(column for _, column in cells))
    threats = [column.aspects for column in columns]
    columns.sort(key=lambda c: (c.eps != 0, threats.index(c.aspects), c.eps or 0.0))
    return Overview(list(dict.fromkeys(names)), columns, cells, attacks)


def _same_model(first: Run, run: Run) -> bool:
    """A digest does not see a function, packed weights or a defence, but clean answers do."""
    if (first.model.name, first.model.digest) != (run.model.name, run.model.digest):
        return False
    known = {image.digest: image for image in first.images}
    return all(
        image.predicted == other.predicted
        and math.isclose(image.confidence or 0, other.confidence or 0, abs_tol=1e-3)
        for image in run.images
        if (other := known.get(image.digest))
    )


def _model_names(runs: Sequence[Run], models: Sequence[int]) -> list[str]:
    """Other models under the same name are numbered."""
    names = []
    for run, model in zip(runs, models, strict=True):
        alike = sorted({other for other in models if runs[other].model.name == run.model.name})
        names.append(run.model.name + (f" #{alike.index(model) + 1}" if len(alike) > 1 else ""))
    return names


def _attack(run: Run) -> str:
    settings = run.settings
    words = [" + ".join(sorted(attack.label for attack in settings.attacks))]
    words += [f"from {settings.source}"] if settings.source else []
    return " ".join(words + ([f"in {settings.queries:,} queries"] if settings.queries else []))


def _measured(
    run: Run, asked: Sequence[float] | None, *, names_attack: bool
) -> Iterator[tuple[Column, float]]:
    settings, tally, total = run.settings, Tally.of(run), len(run.images)
    # Clean accuracy gets a column for each set of images, as when norms have other samples.
    images = (("data", run.data.name), ("sample", run.data.digest[:6]))
    yield Column("Clean", images, 0.0, total), sum(i.is_right for i in run.images) / total
    details = [
        f"to {settings.target}" if settings.target else "",
        f"through {settings.through}" if settings.through else "",
        "pointwise" if tally.pointwise else "",
        _attack(run) if names_attack else "",
    ]
    detail = f" ({', '.join(filter(None, details))})" if any(details) else ""
    own = {f"{a.label} {key}": text for a in settings.attacks for key, text in a.settings.items()}
    aspects = tuple(sorted((key, str(value)) for key, value in (threat_of(run) | own).items()))
    budgets = [eps for eps in asked or settings.eps or [] if eps > 0 and was_measured(run, eps)]
    if asked and any(asked) and not budgets:
        raise BrittleError(
            f"A run of {run.model.name} in {run.wording.title} has none of the budgets in --eps. "
            "Add its own, or leave it out."
        )
    for eps in budgets:
        measure = f"{run.wording.title} {run.wording.short(eps)}{detail}"
        yield Column(measure, aspects, float(f"{eps:.6g}"), total), sum(tally.correct(eps)) / total
    if not asked and run.summary:
        middle = run.summary.median_distance
        column = Column(f"Median {run.wording.title}{detail}", aspects, None, total)
        yield column, math.inf if middle is None else middle


def _require_same_images(first: Run, run: Run, column: Column) -> None:
    if first.data.digest != run.data.digest:
        sizes = (f"{r.model.name} has {len(r.images):,} from {r.data.name}" for r in (first, run))
        raise BrittleError(
            f"The runs under {column.measure} are on different images or labels: {listing(sizes)}. "
            "Evaluate them on the same DATA, with the same --first or --limit."
        )
