"""A command's flags, from the config of the library function behind it."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING
from typing import Annotated, Any

from typer import Argument, Option

from brittle.config import Flag
from brittle.names import flag_of

Command = Callable[..., None]


def with_flags_of(config: Any) -> Callable[[Command], Command]:
    """For a command that takes `**options`. Its own flags come first, and the model's last."""
    names = (name for base in config.__mro__ for name in vars(base).get("__annotations__", ()))
    declared = {n: config.__dataclass_fields__[n] for n in names if n != "_"}
    flags = {name: item.metadata["flag"] for name, item in declared.items() if item.metadata}
    arguments = [name for name in inspect.signature(config).parameters if name in flags]
    order = [name for name in arguments if flags[name].is_argument]
    order += [name for name in flags if name not in order]

    def decorate(command: Command) -> Command:
        parameters = [_parameter(name, flags[name]) for name in order]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


def _parameter(name: str, flag: Flag) -> inspect.Parameter:
    # Named outright, a switch gets no --no- twin.
    spelling = [] if flag.is_argument else [flag_of(name)]
    info = (Argument if flag.is_argument else Option)(
        *spelling, help=flag.help, metavar=flag.metavar
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if flag.default is MISSING else flag.default,
        annotation=Annotated[flag.kind, info],
    )
