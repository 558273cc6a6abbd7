"""The next thing to run, in the form in which the user can run it."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

from brittle.runs.schema import Run

_NOT_FOR_TRAINING = ("--reject-class", "--unseen-by")


class Step(NamedTuple):
    why: str
    command: str


def command(run: Run, verb: str, subject: list[str] | None = None, /, **options: str) -> str:
    """On the run's own model and data: in Python, unless both were given by name."""
    subject = subject or run.provenance.subject
    if not subject and run.provenance.command.startswith("brittle."):
        return _in_python(verb, "model, data", options)
    words = subject or ["MODEL", "DATA"]
    if run.kind == "attack":  # whose photographs are no data set
        first_flag = next((i for i, word in enumerate(words) if word.startswith("--")), len(words))
        words = [words[0], "DATA", *words[first_flag:]]
    return typed(verb, words, **options)


def training_command(run: Run, subject: list[str], is_trainable: bool, **options: object) -> str:
    """As `command`, for `train`, which takes its model as an option."""
    if not subject and run.provenance.command.startswith("brittle."):
        return _in_python("train", "data, model" if is_trainable else "data, torch_model", options)
    model, data, *flags = subject or ["MODEL", "DATA"]
    for flag in _NOT_FOR_TRAINING:
        if flag in flags:
            del flags[(place := flags.index(flag)) : place + 2]
    models = [model] if is_trainable else ["FILE.py:FACTORY", "--weights", "FILE"]
    return typed("train", [data, "--model", *models, *flags], **options)


def typed(verb: str, words: list[str], /, **options: object) -> str:
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        words = [*words, flag] if value is True else [*words, flag, str(value)]
    # Quotes would keep a shell from finding the home folder.
    quoted = (f"~/{shlex.quote(w[2:])}" if w.startswith("~/") else shlex.quote(w) for w in words)
    return f"brittle {verb} {' '.join(quoted)}"


def _in_python(verb: str, arguments: str, options: Mapping[str, object]) -> str:
    keywords = "".join(f", {name}={value!r}" for name, value in options.items())
    return f"brittle.{verb}({arguments}{keywords})".replace("'", '"')
