"""The next thing to run, in the form in which the user can run it."""

import shlex
from pathlib import PurePath
from typing import NamedTuple

from brittle.names import flag_of
from brittle.runs.check.card import Check
from brittle.runs.schema import Run

_NOT_FOR_TRAINING = ("reject_class", "unseen_by")


class Step(NamedTuple):
    why: str
    command: str


def command(run: Run, verb: str, subject: list[str] | None = None, /, **options: str) -> str:
    """On the run's own model and data: in Python, unless both were given by name."""
    subject = subject or run.provenance.subject
    if not subject and run.provenance.command.startswith("brittle."):
        return in_python(verb, ["model", "data", *run.provenance.keywords], **options)
    words = subject or ["MODEL", "DATA"]
    if run.kind == "attack":  # whose photographs are no data set
        first_flag = next((i for i, word in enumerate(words) if word.startswith("--")), len(words))
        words = [words[0], "DATA", *words[first_flag:]]
    return typed(verb, words, **options)


def training_command(check: Check, subject: list[str], out: str, **options: object) -> str:
    """As `command`, for `train`, which takes its model as an option."""
    run, card = check.clean, check.card
    if not subject and run.provenance.command.startswith("brittle."):
        kept = (k for k in run.provenance.keywords if k.partition("=")[0] not in _NOT_FOR_TRAINING)
        arguments = ["data", "model" if card.is_trainable else "torch_model", *kept]
        return in_python("train", arguments, **options, out=out)
    model, data, *flags = subject or ["MODEL", "DATA"]
    for flag in map(flag_of, _NOT_FOR_TRAINING):
        if flag in flags:
            del flags[(place := flags.index(flag)) : place + 2]
    data = str(PurePath(data).parent) if card.is_beside_training else data
    while out in (PurePath(word).name for word in subject):
        out += "-again"
    models = [model] if card.is_trainable else ["FILE.py:FACTORY", "--weights", "FILE"]
    return typed("train", [data, "--model", *models, *flags], **options, out=out)


def typed(verb: str, words: list[str], /, **options: object) -> str:
    for name, value in options.items():
        words = [*words, flag_of(name), *([] if value is True else [str(value)])]
    # Quotes would keep a shell from finding the home folder.
    quoted = (f"~/{shlex.quote(w[2:])}" if w.startswith("~/") else shlex.quote(w) for w in words)
    return f"brittle {verb} {' '.join(quoted)}"


def in_python(verb: str, arguments: list[str], /, **options: object) -> str:
    keywords = (f"{name}={value!r}".replace("'", '"') for name, value in options.items())
    return f"brittle.{verb}({', '.join([*arguments, *keywords])})"
