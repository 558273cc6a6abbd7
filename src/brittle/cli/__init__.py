"""The `brittle` command. Nothing slow is imported until a command runs."""

import io
import sys

import typer

from brittle.cli import commands
from brittle.cli.output import ERROR, fail
from brittle.errors import BrittleError, gist

app = typer.Typer(
    help="Find out how easily an image classifier is fooled. Start with `brittle demo`.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_NAMES = ("demo", "check", "train", "evaluate", "attack", "patch", "report", "verify", "compare")
for name in _NAMES:
    app.command()(getattr(commands, name))


@app.callback()
def _options(
    traceback: bool = typer.Option(False, "--traceback", help="Show where an error was raised."),
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a table must not fail on a narrow encoding
    try:
        app(prog_name="brittle")
    except Exception as error:
        # Whatever goes wrong has to end in ERROR: a crash must not look like a failed gate.
        if "--traceback" in sys.argv:
            sys.excepthook(type(error), error, error.__traceback__)
        if isinstance(error, BrittleError):
            fail(str(error))
        elif isinstance(error, OSError):
            fail(f"{error}. Put that right, then run the same command again.")
        else:
            fail(f"{gist(error)}. To see where, run `brittle --traceback` with the same arguments.")
        sys.exit(ERROR)
