"""A run folder while it is being written: what the job is, and which images are done.

Workers meet only here, by locks that the system releases however a process ends. So any number of
them may come, at any time, and one that is alone waits for nobody.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError
from safetensors.torch import save
from torch import Tensor

from brittle.engine.records import Cost
from brittle.engine.replay import Replay
from brittle.errors import BrittleError
from brittle.files import UNFINISHED, require_same_job, write_whole
from brittle.runs.schema import ImageRecord
from brittle.runs.store import EXAMPLES, RESULT

MANIFEST = "job.json"


class Manifest(BaseModel):
    identity: dict[str, Any]
    replay: Replay
    shares: list[tuple[int, int]]  # what a worker claims at a time, from and to


class Finished(BaseModel):
    """The work on consecutive images."""

    images: list[ImageRecord]
    troubles: dict[str, int]
    cost: Cost
    worker: str = Field(default_factory=lambda: os.environ.get("RANK", "0"))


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
        """Each stretch that is still to do, kept from other workers until the next is asked for."""
        taken = []
        for share in shares:
            try:
                with self.turn(str(share.start)).acquire(blocking=False):
                    yield from self._left_of(share)
            except Timeout:
                taken.append(share)
        for share in taken:  # its worker will finish it, or die and leave it to this one
            with self.turn(str(share.start)):
                yield from self._left_of(share)

    def write(self, positions: range, finished: Finished, examples: Tensor | None) -> None:
        if examples is not None:
            content = save({"images": examples.cpu().contiguous()})
            write_whole(self._examples(positions.start), content)
        write_whole(self._record(positions), finished.model_dump_json())  # last: it marks them done

    def count_done(self) -> int:
        return sum(map(len, self._done()))

    def finished(self) -> list[Finished]:
        return [Finished.model_validate_json(self._record(r).read_bytes()) for r in self._done()]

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

    def _left_of(self, share: range) -> Iterator[range]:
        done = {position for stretch in self._done() if stretch[0] in share for position in stretch}
        if (self.folder / RESULT).exists():  # second, since a finished run's records are cleared
            return
        for is_done, group in groupby(share, done.__contains__):
            if not is_done:
                positions = list(group)  # examples cut off from their record start here too
                yield range(positions[0], positions[-1] + 1)

    def _done(self) -> list[range]:
        names = sorted(path.stem for path in (self.folder / UNFINISHED).glob("[0-9]*-*.json"))
        return [range(*map(int, name.split("-"))) for name in names]

    def _record(self, positions: range) -> Path:
        return self.folder / UNFINISHED / f"{positions.start:09d}-{positions.stop}.json"

    def _examples(self, start: int) -> Path:
        return self.folder / EXAMPLES / f"{start:09d}.safetensors"
