"""What the command prints, and how it ends."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from brittle.invocation import command_line
from brittle.names import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

    from brittle.api.checked import Checked
    from brittle.api.result import Result
    from brittle.runs.schema import Verdict

FAILED, ERROR, UNDECIDED, INTERRUPTED = 1, 2, 3, 130


def show(content: RenderableType) -> None:
    """Under torchrun, only the first worker speaks."""
    from rich.console import Console

    if os.environ.get("RANK", "0") != "0":
        return
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # a log has no edge to fold tables at
    is_line = isinstance(content, str)
    console.print(printable(content) if is_line else content, soft_wrap=is_line, crop=False)


def fail(message: str) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr)


def show_result(result: Result | Checked) -> None:
    from brittle.runs.store import REPORT

    show(result)
    show(f"Report: {result.folder / REPORT}")


def conclude(verdicts: Sequence[Verdict]) -> None:
    """Exit with the gravest verdict. A refusal is an error, and is told as one."""
    from brittle.runs.gate import require_answer

    require_answer(verdicts)
    for verdict in verdicts:
        show(f"{verdict.status.upper()}: {verdict.message}")
    statuses = {verdict.status for verdict in verdicts}
    raise typer.Exit(FAILED if "fail" in statuses else UNDECIDED if "undecided" in statuses else 0)


@contextmanager
def long_job(resumes: bool = True) -> Iterator[None]:
    """Record the line that was typed, and say what Ctrl-C has left."""
    token = command_line.set(["brittle", *sys.argv[1:]])
    try:
        yield
    except KeyboardInterrupt:
        advice = " Run the same command again to resume." if resumes else ""
        print(f"Stopped.{advice}", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    finally:
        command_line.reset(token)
