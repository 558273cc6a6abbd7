"""`brittle.compare`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brittle.api.checked import Checked
from brittle.api.loading import load
from brittle.api.result import Result
from brittle.api.table import Table, parse_format
from brittle.budgets import Budget, parse_budgets
from brittle.errors import BrittleError
from brittle.files import PathLike, require_free, write_whole
from brittle.names import printable
from brittle.report import terminal
from brittle.report.check import terminal as check_terminal
from brittle.runs.check.compare import CheckComparison, check_no_row_regresses, compare_checks
from brittle.runs.compare import Comparison, compare_runs
from brittle.runs.gate import check_no_regression, require_answer
from brittle.runs.overview import overview
from brittle.runs.schema import Verdict
from brittle.runs.trust import Names, parse_accepted

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from rich.console import Group

_PAGE = "comparison.html"


@dataclass(frozen=True, repr=False)
class Compared(Comparison):
    """`differences` holds each later run against the first, at each budget."""

    accepted: list[str]
    verdicts: list[Verdict]  # of the gate, if `compare` was asked for one

    def no_regression(
        self, tolerance: float | str | None = None, accept: Names = None
    ) -> list[Verdict]:
        """A verdict for each of `differences`; `tolerance` is the loss allowed, such as "1%".

        Runs that do not fail, but cannot be trusted to pass, raise `BrittleError`.
        """
        verdicts = check_no_regression(self, tolerance, [*self.accepted, *parse_accepted(accept)])
        require_answer(verdicts)
        return verdicts

    def plot(self, path: PathLike | None = None) -> Figure:
        from brittle.report.figures import comparison_figure, saved

        return saved(comparison_figure(self), path)

    def report(self, folder: PathLike) -> Path:
        from brittle.report.page import render_comparison

        require_free(Path(folder), _PAGE)
        write_whole(page := Path(folder, _PAGE), render_comparison(self, self.verdicts))
        for ending in ("png", "svg"):
            self.plot(page.with_suffix(f".{ending}"))
        return page

    def __rich__(self) -> Group:
        return terminal.comparison(self)

    def __repr__(self) -> str:
        return terminal.as_text(self.__rich__())


@dataclass(frozen=True, repr=False)
class ComparedChecks(CheckComparison):
    """`differences` holds each later check against the first, by line, such as "blur:mild"."""

    accepted: list[str]
    verdicts: list[Verdict]

    def no_regression(
        self, tolerance: float | str | None = None, accept: Names = None
    ) -> list[Verdict]:
        """As for runs, with a verdict for each line."""
        accepted = [*self.accepted, *parse_accepted(accept)]
        verdicts = list(check_no_row_regresses(self, tolerance, accepted))
        require_answer(verdicts)
        return verdicts

    def report(self, folder: PathLike) -> Path:
        from brittle.report.check.page import render_comparison

        require_free(Path(folder), _PAGE)
        write_whole(page := Path(folder, _PAGE), render_comparison(self, self.verdicts))
        return page

    def __rich__(self) -> Group:
        return check_terminal.comparison(self)

    def __repr__(self) -> str:
        return terminal.as_text(self.__rich__())


def compare(
    *runs: Result | Checked | PathLike,
    eps: Budget | Iterable[Budget] | None = None,
    names: Sequence[str] | None = None,
    out: PathLike | None = None,
    no_regression: bool = False,
    tolerance: float | str | None = None,
    accept: Names = None,
    table: str | None = None,
) -> Any:
    """Put runs or checks on the same images side by side; the first is the reference.

    With `table` ("markdown", "latex" or "csv"), make one table over models, threats and seeds.
    """
    results = [load(run) for run in runs]
    if names and (len(names) != len(runs) or not all(names)):
        raise BrittleError(f"Give one name for each of the {len(runs)} runs.")
    if table is not None:
        if no_regression or not results or not all(isinstance(r, Result) for r in results):
            raise BrittleError("--table takes runs of `evaluate`, and is no gate.")
        stored = [result.run for result in results if isinstance(result, Result)]
        budgets = None if eps is None else parse_budgets(eps)
        whole = Table(overview(stored, names, budgets, parse_accepted(accept)), parse_format(table))
        if out is not None:
            whole.report(out)
        return whole
    shown = [printable(name) for name in names or (result.name for result in results)]
    if len(set(shown)) < len(shown):
        shown = [f"{name} #{number}" for number, name in enumerate(shown, 1)]
    accepted, checks = parse_accepted(accept), [r.check for r in results if isinstance(r, Checked)]
    compared: Compared | ComparedChecks
    if checks and (len(checks) < len(results) or eps is not None):
        raise BrittleError(
            "A check is compared with other checks, at its own settings. For one row, give its "
            "folder, as in CHECK/rows/blur."
        )
    if checks:
        paired = compare_checks(shown, checks)
        verdicts = [*check_no_row_regresses(paired, tolerance, accepted)] if no_regression else []
        compared = ComparedChecks(**vars(paired), accepted=accepted, verdicts=verdicts)
    else:
        budgets = None if eps is None else parse_budgets(eps)
        comparison = compare_runs(shown, [result.run for result in results], budgets)
        verdicts = check_no_regression(comparison, tolerance, accepted) if no_regression else []
        compared = Compared(**vars(comparison), accepted=accepted, verdicts=verdicts)
    if out is not None:
        compared.report(out)
    return compared
