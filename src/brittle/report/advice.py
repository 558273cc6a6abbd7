"""The next thing to run, in the form in which the user can run it."""

import shlex
from typing import NamedTuple

from brittle.runs.schema import Run


class Step(NamedTuple):
    why: str
    command: str


def command(run: Run, verb: str, subject: list[str] | None = None, /, **options: str) -> str:
    """On the run's own model and data: in Python, unless both were given by name."""
    subject = subject or run.provenance.subject
    if not subject and run.provenance.command.startswith("brittle."):
        keywords = "".join(f", {name}={value!r}" for name, value in options.items())
        return f"brittle.{verb}(model, data{keywords})".replace("'", '"')
    words = subject or ["MODEL", "DATA"]
    if run.kind == "attack":  # whose photographs are no data set
        first_flag = next((i for i, word in enumerate(words) if word.startswith("--")), len(words))
        words = [words[0], "DATA", *words[first_flag:]]
    for name, value in options.items():
        words = [*words, f"--{name}", value]
    # Quotes would keep a shell from finding the home folder.
    quoted = (f"~/{shlex.quote(w[2:])}" if w.startswith("~/") else shlex.quote(w) for w in words)
    return f"brittle {verb} {' '.join(quoted)}"
