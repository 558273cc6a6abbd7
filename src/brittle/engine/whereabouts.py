"""Where a run's model and data are on this machine.

A run folder is for sharing, so it holds only their shareable names. `verify` needs the whole
paths, which are kept in the user's own state folder.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_state_path

from brittle.data.decode import digest
from brittle.files import write_whole
from brittle.paths import shareable
from brittle.runs.schema import Run


class Whereabouts(NamedTuple):
    recipe: dict[str, Any] | None
    data: str | None


def shareable_recipe(recipe: dict[str, Any] | None) -> dict[str, Any] | None:
    if recipe is None:
        return None
    return recipe | {key: shareable(recipe[key]) for key in ("model", "weights") if key in recipe}


def remember(run: Run, whereabouts: Whereabouts) -> None:
    if any(whereabouts):
        with suppress(OSError):  # with no home to write to, `verify` asks for the paths
            write_whole(_file(run), json.dumps(whereabouts))


def recall(run: Run) -> Whereabouts:
    """On another machine, the run's own names are all there is to go by."""
    try:
        return Whereabouts(*json.loads(_file(run).read_bytes()))
    except OSError:
        return Whereabouts(run.model.recipe, run.data.path)


def _file(run: Run) -> Path:
    mark = f"{run.model.digest} {run.provenance.finished} {run.provenance.seconds}"
    return user_state_path("brittle") / f"{digest(mark.encode())}.json"
