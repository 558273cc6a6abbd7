"""What a command adds to the attack, and what it may do in its own way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from brittle.engine.audit import Save
from brittle.engine.job import Job
from brittle.engine.replay import Replay, replay
from brittle.engine.sweep import Sweep
from brittle.runs.schema import Kind, Run

# Adds to the summed-up run: findings, a control, pictures.
Stage = Callable[[Job, Run], None]


@dataclass(frozen=True)
class Stages:
    kind: Kind
    after: Sequence[Stage]
    save: Save | None = None
    resumes: bool = False
    sweep: type[Sweep] = Sweep
    replay: Callable[[Job], Replay] = replay
    examples_kept: int = 0  # for so many first steps, also if the user keeps none
