"""A run folder while it is being written: what the job is, and which batches are done."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from safetensors.torch import save
from torch import Tensor

from brittle.errors import BrittleError
from brittle.evaluation.job import Part
from brittle.evaluation.replay import Replay
from brittle.files import UNFINISHED, write_whole
from brittle.results.store import EXAMPLES

MANIFEST = "job.json"


class Manifest(BaseModel):
    """Both have to match for a run to go on."""

    identity: dict[str, Any]
    replay: Replay | None = None  # release 0.1.0 wrote none


@dataclass(frozen=True)
class Journal:
    folder: Path

    def open(self, identity: dict[str, Any], replay: Callable[[], Replay]) -> None:
        """Note what the job is or, if one was started here before, make sure it is the same."""
        path = self.folder / MANIFEST
        if not path.exists():
            manifest = Manifest(identity=identity, replay=replay())
            write_whole(path, manifest.model_dump_json(indent=1))
            return
        try:
            stored = Manifest.model_validate_json(path.read_bytes())
        except ValidationError:
            raise BrittleError(
                f"{self.folder} holds other work. Give --out a new folder."
            ) from None
        if stored.replay is None or stored.identity.get("version") != identity["version"]:
            raise BrittleError(
                f"{self.folder} holds a run from another version of brittle. `brittle report` "
                "opens it; to run it again, give --out a new folder."
            )
        if changed := [key for key, value in identity.items() if stored.identity.get(key) != value]:
            raise BrittleError(
                f"{self.folder} holds a run that differs in: {', '.join(changed)}. "
                "Repeat its command to resume it, or give --out a new folder."
            )
        if behaviour := stored.replay.difference(replay()):
            raise BrittleError(
                f"{self.folder} holds a run that differs in: {behaviour}. A replay of a few images "
                "gave other results. Undo the change to resume it, or give --out a new folder."
            )

    def left_to_do(self, batches: list[range]) -> list[range]:
        """What is not done of each batch. Earlier attempts may have had batches of other sizes."""
        starts = self._starts()
        for path in (self.folder / EXAMPLES).glob("*.safetensors"):
            if int(path.stem) not in starts:  # its batch was cut off before it was marked as done
                path.unlink()
        done = {start + i for start in starts for i in range(len(self._read(start).images))}
        left = []
        for batch in batches:
            for is_done, stretch in groupby(batch, done.__contains__):
                positions = list(stretch)
                left += [] if is_done else [range(positions[0], positions[-1] + 1)]
        return left

    def new_round(self) -> str:
        """A fresh place for claims, since those of workers that have died must not count."""
        (self._work / (name := f"claims-{uuid.uuid4().hex}")).mkdir(parents=True)
        return name

    def claim(self, round_name: str, start: int) -> bool:
        """Whether the batch is this worker's to do. Making a folder is atomic, also over NFS."""
        try:
            (self._work / round_name / str(start)).mkdir()
        except FileExistsError:
            return False
        except FileNotFoundError:
            raise BrittleError(
                f"Not every worker sees {self.folder}. Give --out a folder that they all share."
            ) from None
        return True

    def write(self, start: int, part: Part, examples: Tensor | None) -> None:
        if examples is not None:
            content = save({"images": examples.cpu().contiguous()})
            write_whole(self.folder / EXAMPLES / f"{start:09d}.safetensors", content)
        write_whole(self._part(start), part.model_dump_json())  # last: it marks the batch as done

    def parts(self) -> list[Part]:
        return [self._read(start) for start in sorted(self._starts())]

    def _starts(self) -> set[int]:
        return {int(path.stem) for path in self._work.glob("[0-9]*.json")}

    def _read(self, start: int) -> Part:
        return Part.model_validate_json(self._part(start).read_bytes())

    @property
    def _work(self) -> Path:
        return self.folder / UNFINISHED

    def _part(self, start: int) -> Path:
        return self._work / f"{start:09d}.json"
