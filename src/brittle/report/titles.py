"""Short names for headings, from the paths and MODEL strings that a run records."""

import re
from collections.abc import Sequence

_SAYS_NOTHING = {"", ".", "model", "net", "best", "last", "sequential", "lambda"}


def last_part(name: str) -> str:
    return _parts(name)[-1]


def model_title(name: str) -> str:
    title = last_part(name)
    title = re.sub(r"\.(onnx|pt2|pth?)$", "", title, flags=re.IGNORECASE)
    return "this model" if title.lower() in _SAYS_NOTHING else title


def distinct(names: Sequence[str]) -> list[str]:
    """Without the folders that all of them begin or end with."""
    paths = [name.split("/") for name in names]
    if not all(re.fullmatch(r"[^<>&]+", name) for name in names):  # a name, and not a path
        return list(names)
    for end in (0, -1):
        while all(len(path) > 1 and path[end] == paths[0][end] for path in paths):
            paths = [path[1:] if end == 0 else path[:-1] for path in paths]
    lasts = [path[-1] for path in paths]
    return lasts if len(set(lasts)) == len(lasts) else ["/".join(path) for path in paths]


def _parts(name: str) -> list[str]:
    return [part for part in re.split(r"[/\\:]", name) if part] or [name]
