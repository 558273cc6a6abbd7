"""The one exception that means "the input is at fault"."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class BrittleError(ValueError):
    """Bad input. The message is one line that names the cause and the remedy."""


class ModelFailure(BrittleError):
    """The user's function has raised, and this quotes it."""


def listing(items: Iterable[object], most: int = 5) -> str:
    """Name the first few of `items` and count the rest."""
    texts = [str(item) for item in items]
    rest = len(texts) - most
    return ", ".join(texts[:most]) + (f" and {rest} more" if rest > 0 else "")


def gist(error: BaseException) -> str:
    """Another library's exception, short enough to quote in a message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:200]}" if lines else type(error).__name__


@contextmanager
def refusing(problem: str, remedy: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn another library's errors of these `kinds` into ours, which quotes them."""
    try:
        yield
    except ModelFailure:
        raise
    except kinds as error:
        raise BrittleError(f"{problem} ({gist(error)}). {remedy}") from error


def unknown(kind: str, given: object, choices: Iterable[str]) -> BrittleError:
    """The error for a name that is not among `choices`, with the nearest spellings."""
    names = list(choices)
    close = get_close_matches(str(given).lower(), names, n=3)
    hint = f"Did you mean {' or '.join(map(repr, close))}? " if close else ""
    return BrittleError(f"Unknown {kind} {given!r}. {hint}Choose from: {listing(names, 15)}.")
