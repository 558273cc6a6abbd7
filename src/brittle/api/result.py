"""A run, as the library hands it back."""

import html
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from brittle.budgets import Budget, parse_budget
from brittle.errors import BrittleError
from brittle.files import PathLike, write_whole
from brittle.paths import shareable
from brittle.report import story, terminal
from brittle.report.tables import records_csv
from brittle.runs.curves import Tally
from brittle.runs.gate import check_requirement, parse_requirement, require_answer
from brittle.runs.queries import successes_by
from brittle.runs.schema import Point, Run, Verdict
from brittle.runs.store import REPORT, read_examples, read_gallery, read_run
from brittle.runs.trust import Names, parse_accepted

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from rich.console import Group
    from torch import Tensor

# Slow imports stand where they are used: a report needs no torch, and a number no Matplotlib.


@dataclass(frozen=True, repr=False)
class Result:
    """`run` holds everything in result.json; the rest is read off it."""

    run: Run
    folder: Path
    _scratch: TemporaryDirectory[str] | None = None  # kept alive for a run without `out`

    @property
    def name(self) -> str:
        return self.run.model.name if self._scratch else shareable(self.folder)

    @property
    def curve(self) -> list[Point]:
        return self.run.curve

    @property
    def findings(self) -> list[str]:
        """Reasons to doubt the result, each with what to do next."""
        return [str(finding) for finding in self.run.findings]

    @property
    def passes(self) -> int:
        """Images through the model, forward plus backward."""
        return self.run.provenance.forwards + self.run.provenance.backwards

    def accuracy(self, eps: Budget = 0) -> float:
        """The share of images that are still right at `eps`: an upper bound on robust accuracy."""
        return story.accuracy(self.run, self._point(eps)).value

    def interval(self, eps: Budget = 0) -> tuple[float, float]:
        """The 95% interval of `accuracy` for the sample size."""
        return story.accuracy(self.run, self._point(eps)).interval

    def by_chance(self, eps: Budget) -> float:
        """Of an everyday change: the accuracy at just that strength, with no search."""
        run, budget = self.run, parse_budget(eps)
        curve = run.control.curve if run.settings.by_chance and run.control else run.curve
        if not run.settings.by_chance and not run.settings.is_by_chance:
            raise BrittleError("Only an everyday change happens by chance. Evaluate with change=.")
        for point in curve:
            if math.isclose(point.eps, budget, rel_tol=1e-6):
                return point.correct / point.total
        known = ", ".join(run.wording.short(point.eps) for point in curve)
        raise BrittleError(f"The run knows what chance does only at {known}.")

    def success_rate(self, eps: Budget, queries: int | None = None) -> float:
        """Of the images that were attacked, the share that met the goal within `eps`.

        In a run under a cap, `queries` counts only what had been found after so many.
        """
        eligible, point = sum(image.is_eligible for image in self.run.images), self._point(eps)
        successes = Tally.of(self.run).successes(point)
        if queries is not None:
            self._require_cap()
            successes = successes_by(self.run, point.eps, queries)
        return successes / eligible if eligible else float("nan")

    @cached_property
    def distances(self) -> Tensor:
        """[N]: 0 if already wrong, inf if not broken, NaN if the model gave no finite answer."""
        import torch

        return torch.tensor([*map(Tally.of(self.run).distance, self.run.images)])

    @cached_property
    def queries(self) -> Tensor:
        """[N]: the inputs that the model saw for each image, in a run under a cap."""
        import torch

        self._require_cap()
        return torch.tensor([image.queries for image in self.run.images])

    def adversarials(self) -> Tensor:
        """[N, C, H, W]: the examples at `distances`, and the original where there is none."""
        import torch

        return torch.from_numpy(read_examples(self.folder, len(self.run.images)))

    @property
    def verdicts(self) -> list[Verdict]:
        """One for each requirement that the run was given."""
        return self.run.gates

    def meets(self, requirement: str, accept: Names = None) -> Verdict:
        """Check a requirement such as "40%@2/255". The verdict is true only for a pass.

        A run that does not fail, but cannot be trusted to pass, raises `BrittleError`, unless
        each reason is named in `accept`, here or in the call that made the run.
        """
        wanted = parse_requirement(requirement)
        verdict = check_requirement(self.run, wanted, parse_accepted(accept))
        require_answer([verdict])
        return verdict

    def plot(self, path: PathLike | None = None) -> Figure:
        """The curves, also saved to `path` if it is given (.png, .svg or .pdf)."""
        from brittle.report.figures import curve_figure, saved

        return saved(curve_figure(self.run), path)

    def panels(self, eps: Budget, path: PathLike | None = None) -> Figure:
        """The gallery at one budget: originals, attacked images, and the difference × 10."""
        from brittle.report.figures import saved
        from brittle.report.panels import gallery_panels

        gallery = read_gallery(self.folder, self.run)
        return saved(gallery_panels(self.run, gallery, parse_budget(eps)), path)

    def to_csv(self, path: PathLike) -> None:
        write_whole(Path(path), records_csv(self.run))

    def report(self, path: PathLike | None = None) -> Path:
        """Write the HTML report: to `path`, or into the run folder with its plots and CSV."""
        from brittle.report.figures import saved
        from brittle.report.page import render_run

        if path is None and self._scratch:
            raise BrittleError(
                "This run has no folder. Give report() a path, or evaluate() an out=."
            )
        if path is None:
            self.to_csv(self.folder / "images.csv")
            if self.run.kind != "attack":
                saved(self.plot(self.folder / "curve.png"), self.folder / "curve.svg")
        write_whole(page := Path(path or self.folder / REPORT), render_run(self.run, self.folder))
        return page

    def _require_cap(self) -> None:
        if not self.run.settings.queries:
            raise BrittleError("This run had no cap on queries. Evaluate with queries=.")

    def _point(self, eps: Budget) -> Point:
        tally, budget = Tally.of(self.run), parse_budget(eps)
        if tally.pointwise and budget and tally.column(budget) is None:
            raise BrittleError(
                f"This run is pointwise, so it knows only ε = {self.run.settings.eps}."
            )
        point, largest = tally.curve([budget])[0], max(self.run.settings.eps or [budget])
        largest = self.curve[-1].eps if self.run.settings.change else largest
        if budget > largest * (1 + 1e-6) and point.correct:
            raise BrittleError(f"The run went no higher than ε = {largest:g}. Evaluate at {eps}.")
        return point

    def __rich__(self) -> Group:
        return terminal.summary(self.run)

    def __repr__(self) -> str:
        return terminal.as_text(self.__rich__())

    def _repr_html_(self) -> str:
        from brittle.report.page import render_run

        return in_a_frame(render_run(self.run, self.folder))


def in_a_frame(page: str) -> str:
    style = "width:100%;height:46rem;border:0"
    return f'<iframe title="brittle report" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def load_run(folder: Path) -> Result:
    return Result(read_run(folder), folder)
