"""Names for image files that can go into a shared run."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from brittle.paths import shareable

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|file:/")  # a list may come from another system
# What lies below one of these is still a machine's layout, users' names included.
_SYSTEM_FOLDER = re.compile(r"([A-Za-z]:)?(/(home|Users|media|mnt|tmp|var))?")


def shareable_names(names: Sequence[str], files: Sequence[Path]) -> list[str]:
    """The names as written or, if any says where it is, relative to the folder that they share."""
    home = Path.home()
    passing_home = (name for name in names if home.name in name)
    if not any(map(_ABSOLUTE.match, names)) and all(shareable(n) == n for n in passing_home):
        return list(names)
    wholes = [
        name if _ABSOLUTE.match(name) else Path(os.path.normpath(file.absolute())).as_posix()
        for name, file in zip(names, files, strict=True)
    ]
    in_home = re.compile(f"^{re.escape(home.as_posix())}/")
    paths = [in_home.sub("~/", whole).split("/") for whole in wholes]
    levels = zip(*(path[:-1] for path in paths), strict=False)
    shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
    if _SYSTEM_FOLDER.fullmatch("/".join(shared)):
        return _shortest_tails(paths)
    return ["/".join(path[len(shared) :]) for path in paths]


def _shortest_tails(paths: list[list[str]]) -> list[str]:
    """As few of each path's last components as tell them all apart."""
    wanted, length = len(set(map(tuple, paths))), 1
    while len({tuple(path[-length:]) for path in paths}) < wanted:
        length += 1
    return ["/".join(path[-length:]).lstrip("/") for path in paths]
