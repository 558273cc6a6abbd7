"""Paths as they may be shared: with no user name, and nothing of this machine's layout."""

import os
import re
from pathlib import Path

from brittle.files import PathLike

# What may stand before and after the path in a MODEL string or a flag: hf:DIR, --out=DIR, FILE.py:f
_AROUND_A_PATH = re.compile(r"(hf:|timm:local-dir:|--[\w-]+=)?(.*?)((?<=\.py):\w+)?", re.DOTALL)
_ABSOLUTE_PATH = re.compile(r"""(?<![\w.:/~])(/|[A-Za-z]:\\)[^\s'",()]+""")


def shareable(path: PathLike, gap: str = "") -> str:
    """From the working folder or from home if it lies in either, or else `gap` and its name."""
    before, middle, after = around_path(os.fspath(path))
    return before + _without_whereabouts(middle, gap) + after


def around_path(text: str) -> tuple[str, str, str]:
    """A MODEL string or a flag, as what stands before its path, the path, and what follows."""
    match = _AROUND_A_PATH.fullmatch(text)
    assert match
    before, middle, after = match.groups("")
    return before, middle, after


def without_paths(text: str) -> str:
    """Other people's text, such as an error's, with each absolute path in it made shareable."""
    return _ABSOLUTE_PATH.sub(lambda match: shareable(match[0]), text)


def _without_whereabouts(text: str, gap: str) -> str:
    home, here = Path.home(), Path.cwd()
    whole = Path(os.path.normpath(here / text))
    passes_home = home.name in Path(text).parts and whole.is_relative_to(home)
    if not Path(text).is_absolute() and not passes_home:
        return text
    # Seen from the root, or from above home, a relative path would say as much as the whole one.
    if whole.is_relative_to(here) and here not in home.parents:
        return whole.relative_to(here).as_posix()
    if whole.is_relative_to(home) and home.name:
        return ("~" / whole.relative_to(home)).as_posix()
    return gap + whole.name
