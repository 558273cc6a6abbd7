"""What it takes to repeat a run, and what it cost."""

import platform
import time
from datetime import UTC, datetime
from importlib.metadata import version

import torch
from pydantic import BaseModel

from brittle.evaluation.subject import Subject
from brittle.results.schema import Provenance


class Cost(BaseModel):
    forwards: int = 0
    backwards: int = 0
    model_seconds: float = 0.0
    seconds: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(**{key: value + getattr(other, key) for key, value in self})

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(**{key: value - getattr(other, key) for key, value in self})

    @classmethod
    def since(cls, subject: Subject, began: float = 0.0) -> "Cost":
        """All passes through the subject's model so far, and the time since `began`."""
        meter = subject.examined.trusted.meter
        return cls(
            forwards=meter.forwards,
            backwards=meter.backwards,
            model_seconds=meter.seconds,
            seconds=time.perf_counter() - began,
        )


def provenance(command: str, device: torch.device, cost: Cost, workers: int = 1) -> Provenance:
    packages = {name: version(name) for name in ("brittle", "torch", "pillow")}
    return Provenance(
        command=command,
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=packages | {"python": platform.python_version()},
        device=hardware(device),
        workers=workers,
        **cost.model_dump(),
    )


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type}, {torch.get_num_threads()} threads"
