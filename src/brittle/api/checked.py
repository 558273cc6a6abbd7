"""A check, as the library hands it back."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Group

from brittle.api.result import Result, in_a_frame
from brittle.errors import BrittleError
from brittle.files import PathLike, write_whole
from brittle.paths import shareable
from brittle.report import terminal
from brittle.report.check import terminal as check_terminal
from brittle.report.check import words
from brittle.runs.check.card import ROWS, Check
from brittle.runs.check.gate import check_rows, choose_lines, parse_requirements
from brittle.runs.gate import require_answer
from brittle.runs.schema import Verdict
from brittle.runs.store import REPORT
from brittle.runs.trust import Names, parse_accepted

_GRAVEST_FIRST = ("fail", "undecided", "pass")


@dataclass(frozen=True, repr=False)
class Checked:
    check: Check
    folder: Path
    _scratch: TemporaryDirectory[str] | None = None  # kept alive for a check without `out`
    _subject: list[str] | None = None  # with whole paths, for the terminal of the call that made it

    @property
    def name(self) -> str:
        return self.check.clean.model.name if self._scratch else shareable(self.folder)

    @property
    def rows(self) -> dict[str, Result]:
        """The run behind each row that has one."""
        runs = self.check.runs.items()
        return {name: Result(run, self.folder / ROWS / name, self._scratch) for name, run in runs}

    @property
    def left_out(self) -> dict[str, str]:
        """The rows that the model cannot support, each with the reason."""
        return {row.name: row.left_out for row in self.check.card.rows if row.left_out}

    @property
    def findings(self) -> list[str]:
        """Reasons to doubt the measurement, each with what to do next."""
        return [str(finding) for finding in words.findings(self.check)]

    @property
    def passes(self) -> int:
        return sum(result.passes for result in self.rows.values())

    @property
    def verdicts(self) -> list[Verdict]:
        """One for each line that the check's requirements name."""
        return self.check.card.gates

    def accuracy(self, row: str = "unchanged") -> float:
        """On a line such as "blur:mild". Of several, as in "blur" or "mild", the lowest."""
        shares = []
        for chosen, setting in choose_lines(self.check.card.rows, row):
            if chosen.name not in self.check.runs:
                raise BrittleError(f"The row {chosen.name} has not been run yet. Resume the check.")
            shares.append(self.rows[chosen.name].accuracy(chosen.settings[setting]))
        return min(shares)

    def meets(self, requirement: str, accept: Names = None) -> Verdict:
        """As `Result.meets`, for "80%@blur:mild". Of several lines, the gravest verdict."""
        wanted = parse_requirements(self.check.card.rows, requirement)
        verdicts = check_rows(self.check, wanted, parse_accepted(accept))
        require_answer(verdicts)
        return next(v for status in _GRAVEST_FIRST for v in verdicts if v.status == status)

    def report(self, path: PathLike | None = None) -> Path:
        """Write the page: to `path`, or into the check's folder."""
        from brittle.report.check.page import render_check

        if path is None and self._scratch:
            raise BrittleError(
                "This check has no folder. Give report() a path, or check() an out=."
            )
        page = Path(path or self.folder / REPORT)
        write_whole(page, render_check(self.check, self.folder))
        return page

    def __rich__(self) -> Group:
        return check_terminal.summary(self.check, self._subject)

    def __repr__(self) -> str:
        return terminal.as_text(self.__rich__())

    def _repr_html_(self) -> str:
        from brittle.report.check.page import render_check

        return in_a_frame(render_check(self.check, self.folder))
