"""A run folder while it is being written: what the job is, and which batches are done."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors.torch import save
from torch import Tensor

from brittle.errors import BrittleError
from brittle.evaluation.job import Part
from brittle.files import UNFINISHED, write_whole
from brittle.results.store import EXAMPLES

MANIFEST = "job.json"


class Manifest(BaseModel):
    """`identity` has to match for a run to go on. The batches are fixed by its first start."""

    identity: dict[str, Any]
    probe: list[float | None]  # logits of one image, which catch a change in the model's code
    batch_starts: list[int]


@dataclass(frozen=True)
class Journal:
    folder: Path

    def open(self, wanted: Manifest) -> Manifest:
        """The manifest of the same job, started before, or else `wanted`, now written."""
        path = self.folder / MANIFEST
        if not path.exists():
            write_whole(path, wanted.model_dump_json(indent=1))
            return wanted
        remedy = "Repeat its command to resume it, or give --out a new folder."
        try:
            stored = Manifest.model_validate_json(path.read_bytes())
        except ValidationError:
            raise BrittleError(
                f"{self.folder} holds other work. Give --out a new folder."
            ) from None
        changed = [
            key for key, value in wanted.identity.items() if stored.identity.get(key) != value
        ]
        if not changed and not _same_logits(stored.probe, wanted.probe):
            changed = ["model"]
        if changed:
            raise BrittleError(
                f"{self.folder} holds a run that differs in: {', '.join(changed)}. {remedy}"
            )
        return stored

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

    def has(self, start: int) -> bool:
        return self._part(start).exists()

    def write(self, start: int, part: Part, examples: Tensor | None) -> None:
        if examples is not None:
            content = save({"images": examples.cpu().contiguous()})
            write_whole(self.folder / EXAMPLES / f"{start:09d}.safetensors", content)
        write_whole(self._part(start), part.model_dump_json())  # last: it marks the batch as done

    def read(self, start: int) -> Part:
        return Part.model_validate_json(self._part(start).read_bytes())

    @property
    def _work(self) -> Path:
        return self.folder / UNFINISHED

    def _part(self, start: int) -> Path:
        return self._work / f"{start:09d}.json"


def _same_logits(stored: list[float | None], fresh: list[float | None]) -> bool:
    old, new = np.array(stored, float), np.array(fresh, float)
    tolerance = (
        0.01 * np.ptp(np.nan_to_num(old)) if len(old) else 0
    )  # another device rounds otherwise
    return old.shape == new.shape and np.allclose(old, new, 1e-6, tolerance, equal_nan=True)
