"""A run folder while it is being written: what the job is, and which images are done.

Workers meet only here, by locks that the system releases however a process ends. So any number of
them may come, at any time, and one that is alone waits for nobody.

A step counts through the order of work, and a position through the data: see `Job.order`.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import BaseFileLock, FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from brittle.data.decode import digest
from brittle.engine.faults import Faults
from brittle.engine.records import Cost
from brittle.engine.replay import Replay
from brittle.errors import BrittleError
from brittle.files import UNFINISHED, require_same_job, write_whole
from brittle.runs.schema import ImageRecord
from brittle.runs.store import is_finished

MANIFEST = "job.json"


class Manifest(BaseModel):
    identity: dict[str, Any]
    replay: Replay
    shares: list[tuple[int, int]]  # the steps that a worker claims at a time, from and to


class Part(BaseModel):
    """The work on one batch: consecutive steps, from `start`."""

    start: int
    positions: list[int]  # of each of `images`, and of each row of its examples
    images: list[ImageRecord]
    troubles: dict[str, int] = {}
    faults: Faults = Faults()
    cost: Cost = {}
    passes: list[int] = []  # of each attack
    is_cut: bool = False  # short of its planned size, for lack of time
    opinions: list[str] = []  # the means of a second opinion that have amended it
    worker: str = Field(default_factory=lambda: os.environ.get("RANK", "0"))

    @property
    def stop(self) -> int:
        return self.start + len(self.positions)

    @property
    def files(self) -> set[str]:
        saved = [image.file for image in self.images if image.file]
        return {path for file in saved for path in (file.path, file.original)}


@dataclass(frozen=True)
class Journal:
    folder: Path

    def open(
        self, identity: dict[str, Any], replay: Callable[[], Replay], shares: list[range]
    ) -> list[range]:
        """Note what the job is, or make sure that it is the one begun here. Returns its shares."""
        self._stored(identity)  # before the replay, which takes time
        ends = [(share.start, share.stop) for share in shares]
        ours = Manifest(identity=identity, replay=replay(), shares=ends)
        with self.turn():
            if (stored := self._stored(identity)) is None:
                write_whole(self.folder / MANIFEST, ours.model_dump_json(indent=1))
                return shares
        if behaviour := stored.replay.difference(ours.replay):
            raise BrittleError(
                f"{self.folder} holds a run that differs in: {behaviour}. A replay of a few images "
                "gave other results. Undo the change to resume it, or give --out a new folder."
            )
        return [range(*ends) for ends in stored.shares]

    def turn(self, at: str = "folder") -> BaseFileLock:
        return FileLock(self.folder / UNFINISHED / f".{at}.lock")

    def claim(self, shares: list[range]) -> Iterator[range]:
        """Each share, done or not, kept from other workers until the next is asked for."""
        taken = []
        for share in shares:
            try:
                with self.turn(str(share.start)).acquire(blocking=False):
                    yield share
            except Timeout:
                taken.append(share)
        for share in taken:  # its worker will finish it, or die and leave it to this one
            with self.turn(str(share.start)):
                yield share

    def is_finished(self) -> bool:
        """Ask this after `parts`, since a finished run's are cleared."""
        return is_finished(self.folder)

    def parts(self, steps: range) -> list[Part]:
        """In the order of work, from the first of `steps` up to the first that is not done."""
        parts, step = [], steps.start
        while step < steps.stop:
            try:
                parts.append(Part.model_validate_json(self._record(step).read_bytes()))
            except FileNotFoundError:
                break
            step = parts[-1].stop
        return parts

    def write(self, part: Part) -> list[Part]:
        """Mark its steps done, so its examples come first. Returns the parts that it replaces."""
        replaced = self.parts(range(part.start, part.stop))
        write_whole(self._record(part.start), part.model_dump_json())
        for old in replaced:
            ours = {self._record(part.start), self._examples(part)}
            leftovers = {self._record(old.start), self._examples(old)} - ours
            for path in [*leftovers, *(self.folder / name for name in old.files - part.files)]:
                path.unlink(missing_ok=True)
        return replaced

    def amendment(self, wanted: Part) -> Part | None:
        """The same steps after the same `opinions`, if they are stored."""
        path = self._examples(wanted).with_suffix(".json")
        return Part.model_validate_json(path.read_bytes()) if path.exists() else None

    def write_amendment(self, part: Part) -> None:
        write_whole(self._examples(part).with_suffix(".json"), part.model_dump_json())

    def write_examples(self, part: Part, examples: Tensor) -> None:
        write_whole(self._examples(part), save({"images": examples.cpu().contiguous()}))

    def read_examples(self, part: Part, rows: Sequence[int] | None = None) -> Tensor:
        """[rows, *shape] on the CPU. Only the rows that are asked for are read."""
        rows = range(len(part.positions)) if rows is None else rows
        with safe_open(self._examples(part), "numpy") as file:
            stored = file.get_slice("images")
            return torch.from_numpy(np.concatenate([stored[row : row + 1] for row in rows]))

    def _stored(self, identity: dict[str, Any]) -> Manifest | None:
        try:
            stored = Manifest.model_validate_json((self.folder / MANIFEST).read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise BrittleError(
                f"{self.folder} holds other work, or a run from another version of brittle. "
                "Give --out a new folder."
            ) from None
        require_same_job(self.folder, stored.identity, identity)
        return stored

    def _record(self, start: int) -> Path:
        return self.folder / UNFINISHED / f"{start:09d}.json"

    def _examples(self, part: Part) -> Path:
        version = f"-{digest(repr(part.opinions).encode())}" if part.opinions else ""
        return self.folder / UNFINISHED / f"{part.start:09d}-{part.stop}{version}.safetensors"
