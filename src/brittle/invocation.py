"""How a run was asked for, in words that a person can type again."""

import inspect
import os
import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from brittle.names import flag_of, printable
from brittle.paths import shareable

# The command sets this, so that a run records the line that was typed.
command_line: ContextVar[list[str] | None] = ContextVar("command_line", default=None)

_LONGEST = 1000  # characters of one argument
_LONGEST_KEYWORD = 60
_ABOUT_THE_SUBJECT = (
    "weights", "size", "resize", "channels", "mean", "std", "classes", "bounds", "output",
    "allow_pickle", "label_map", "reject_class", "skip_unreadable", "unseen_by",
)  # fmt: skip


class Call(NamedTuple):
    text: str
    subject: list[str]  # the words that name its model and data, for a report's next command
    private_subject: list[str]  # the same with whole paths, which are never stored
    keywords: list[str]  # the same options in Python, as in "size=224"


def describe_call(function: str, config: Any) -> Call:
    subject = _subject(config)
    given = ((name, getattr(config, name, None)) for name in _ABOUT_THE_SUBJECT)
    keywords = [_keyword(k, v) for k, v in given if v is not None and v is not False]
    shared = [shareable(word, "PATH/TO/") for word in subject]
    return Call(_as_typed(function, config), shared, subject, keywords)


def _keyword(name: str, value: object) -> str:
    """A long value stands as a variable, as `model` and `data` do."""
    text = _brief(value)
    return f"{name}={name if len(text) > _LONGEST_KEYWORD or text.startswith('<') else text}"


def _subject(config: Any) -> list[str]:
    """Nothing, if any of it exists only in Python."""
    data = getattr(config, "data", getattr(config, "photos", None))
    words = [config.model, *(data if isinstance(data, list) else [data])]
    for name in _ABOUT_THE_SUBJECT:
        value, flag = getattr(config, name, None), flag_of(name)
        if isinstance(value, list | tuple):
            value = ("x" if name in ("size", "resize") else ",").join(map(str, value))
        if value is not None and value is not False:
            words += [flag] if value is True else [flag, value]
    if not all(isinstance(word, str | int | float | os.PathLike) for word in words):
        return []
    typed = [printable(word) for word in words]
    return typed if sum(map(len, typed)) < _LONGEST else []


def _as_typed(function: str, config: Any) -> str:
    """With every option of `config` that is not at its default."""
    if typed := command_line.get():
        return printable(shlex.join(map(shareable, typed)))
    shown = []
    for name, parameter in inspect.signature(type(config)).parameters.items():
        value = _brief(getattr(config, name))
        if parameter.kind is not parameter.KEYWORD_ONLY:
            shown.append(value)
        elif value != _brief(parameter.default):
            shown.append(f"{name}={value}")
    return f"brittle.{function}({', '.join(shown)})"


def _brief(value: object) -> str:
    try:
        text = repr(_plain(value))
    except TypeError:
        text = ""
    return text if 0 < len(text) < _LONGEST else f"<{type(value).__name__}>"


def _plain(value: Any) -> Any:
    """In types whose `repr` can be typed again; TypeError where there are none."""
    if isinstance(value, str | os.PathLike):
        return shareable(value)
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range) and len(value) < _LONGEST:
        return tuple(map(_plain, value)) if isinstance(value, tuple) else [*map(_plain, value)]
    if getattr(value, "ndim", 2) < 2 and hasattr(value, "tolist"):
        return _plain(value.tolist())
    is_setting = type(value).__module__.startswith("brittle.attacks")
    if value is None or isinstance(value, int | float) or is_setting:
        return value
    raise TypeError(type(value))
