"""How a run was asked for, in words that a person can type again."""

import shlex
from contextvars import ContextVar
from pathlib import Path

from brittle.names import printable

# The command sets this, so that a run records the line that was typed.
command_line: ContextVar[list[str] | None] = ContextVar("command_line", default=None)


def describe_call(function: str, *inputs: object, **options: object) -> str:
    if typed := command_line.get():
        return printable(shlex.join(typed))
    shown = [*map(_brief, inputs)]
    shown += [f"{key}={_brief(value)}" for key, value in options.items() if value is not None]
    return f"brittle.{function}({', '.join(shown)})"


def _brief(value: object) -> str:
    text = repr(str(value) if isinstance(value, Path) else value) if _is_plain(value) else ""
    return text if 0 < len(text) < 300 else f"<{type(value).__name__}>"


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return len(value) < 50 and all(map(_is_plain, value))
    return isinstance(value, str | int | float | Path) or hasattr(value, "__dataclass_fields__")
