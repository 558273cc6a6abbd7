"""`brittle.load`."""

from pathlib import Path
from typing import Any

from brittle.api.checked import Checked
from brittle.api.result import Result, load_run
from brittle.files import PathLike
from brittle.runs.check.card import CARD, is_check, read_check
from brittle.runs.store import RESULT


def load(run: Result | Checked | PathLike) -> Any:
    """Open a run folder as a `Result`, or that of a check as a `Checked`."""
    if isinstance(run, Result | Checked):
        return run
    folder = Path(run).parent if Path(run).name in (RESULT, CARD) else Path(run)
    return Checked(read_check(folder), folder) if is_check(folder) else load_run(folder)
