"""How a run was asked for, in words that a person can type again."""

import inspect
import os
import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from brittle.names import printable
from brittle.paths import shareable

# The command sets this, so that a run records the line that was typed.
command_line: ContextVar[list[str] | None] = ContextVar("command_line", default=None)

_LONGEST = 1000  # characters of one argument


def describe_call(function: str, config: Any) -> str:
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
