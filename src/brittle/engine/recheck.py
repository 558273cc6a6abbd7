"""Checking files on disk against a model: a run's own, or candidates made elsewhere."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from torch import Tensor

from brittle.attacks.oracle import Rows
from brittle.budgets import NORMS
from brittle.data.decode import UnreadableImage, decode, own_pixel_limit, to_picture
from brittle.data.folders import image_files
from brittle.data.preprocessing import Preprocessing, to_levels
from brittle.data.samples import Samples
from brittle.engine.verifier import verify
from brittle.errors import BrittleError
from brittle.goals import Goal
from brittle.models.scorer import Scorer
from brittle.names import printable
from brittle.runs.curves import at_most
from brittle.runs.schema import ImageRecord, Run, SavedFile
from brittle.threats import Ball, make_ball
from brittle.threats.changes import make_change


@dataclass(frozen=True)
class FileCheck:
    file: str
    problem: str | None  # None if the file is a valid example
    predicted: str | None = None
    distances: dict[str, float] = field(default_factory=dict)  # in each norm

    @property
    def valid(self) -> bool:
        return self.problem is None


@dataclass(frozen=True)
class Checker:
    run: Run
    ball: Ball
    preprocessing: Preprocessing
    scorer: Scorer

    def saved_files(self, folder: Path) -> Iterator[FileCheck]:
        for record in self.run.images:
            if file := record.file:
                budgets = (eps for eps in self._budgets if file.distance <= at_most(eps))
                eps = next(budgets, 0.0) if self._budgets else file.distance
                original = folder / file.original
                yield self._check(file.path, folder / file.path, record, eps, original)

    def candidates(self, folder: Path, originals: Samples) -> Iterator[FileCheck]:
        """Each is matched to its original by name, whatever its ending."""
        by_name: dict[str, list[ImageRecord]] = defaultdict(list)
        for record in self.run.images:
            names = [record.name, *([record.file.path] if record.file else [])]
            for alias in {alias for known in names for alias in _aliases(known)}:
                by_name[alias].append(record)
        places = {item.digest: place for place, item in enumerate(originals.items)}
        for path in image_files(folder):
            name = printable(path.relative_to(folder).as_posix())
            matches = next((by_name[a] for a in _aliases(name) if a in by_name), [])
            if len(matches) != 1:
                yield FileCheck(name, f"{len(matches) or 'no'} originals have this name")
            elif (place := places.get(matches[0].digest)) is None:
                raise BrittleError(
                    f"{matches[0].name} is not in {originals.name} as it was during the run. "
                    "Give --data the images that the run used."
                )
            else:
                eps = max(self._budgets, default=torch.inf)
                yield self._check(name, path, matches[0], eps, originals.take([place]))

    @property
    def _budgets(self) -> list[float]:
        settings = self.run.settings
        return (settings.eps or []) if settings.eps_is_budget else []

    def _check(
        self, name: str, path: Path, record: ImageRecord, eps: float, original: Path | Samples
    ) -> FileCheck:
        threat, model = self.ball, self.scorer
        try:
            image = self._read(path)
            origin = self._original(original, image.shape)
        except UnreadableImage as error:
            return FileCheck(name, str(error))
        if origin.shape != image.shape:
            sizes = (" × ".join(map(str, shape[1:])) for shape in (image.shape, model.shape))
            return FileCheck(name, "is {}, not the original's size or {}".format(*sizes))
        if image.shape != model.shape or self.run.kind == "attack":
            model = model.behind(self._preprocess, image.shape)
        x, origin = (pixels.flatten()[None].to(model.device) for pixels in (image, origin))
        label = torch.tensor([record.label], device=x.device)
        target = None if record.target is None else torch.full_like(label, record.target)
        goal = Goal(label, target, reject=self.run.settings.reject_class)
        judged = verify(model, threat, Rows.of(origin, goal, 0, torch.inf), x)
        distances = {norm: float(make_ball(norm).size(x - origin)) for norm in NORMS}
        problem = None
        if (change := self.run.settings.change) and record.file:
            problem = self._unlike_change(change, record.file, origin, x)
        elif not threat.contains(origin, x, x.new_tensor([eps])):
            problem = "is outside the budget"
        if not problem and not judged.success:
            problem = "does not fool the model" if target is None else "does not reach the target"
        return FileCheck(name, problem, self.run.model.classes[int(judged.predicted)], distances)

    def _unlike_change(self, name: str, file: SavedFile, origin: Tensor, x: Tensor) -> str | None:
        change = make_change(name).within(self.run.settings.bounds, self.scorer.shape)
        parameters = x.new_tensor([file.parameters])
        # Another device or library may round a pixel the other way.
        is_same = (change.render(origin, parameters) - x).abs().max() < 1.5 * change.span / 255
        is_mild = change.measure(origin, parameters) <= change.allowance(
            x.new_tensor(file.distance)
        )
        return None if is_same and is_mild else f"is not the original under this {change.title}"

    def _preprocess(self, x: Tensor) -> Tensor:
        """Whole 8-bit pictures, through the real resize and crop."""
        pictures = (to_picture(self.ball.to_levels(image)) for image in x)
        return self.ball.from_levels(torch.stack([*map(self.preprocessing, pictures)])).to(x)

    def _read(self, path: Path) -> Tensor:
        with own_pixel_limit():
            return self.ball.from_levels(to_levels(self.preprocessing.coloured(decode(path))))

    def _original(self, original: Path | Samples, shape: tuple[int, ...]) -> Tensor:
        if isinstance(original, Path):
            is_array = original.suffix == ".npy" and original.is_file()
            return torch.from_numpy(np.load(original)) if is_array else self._read(original)
        preprocessing = self.preprocessing
        if shape != self.scorer.shape:  # a candidate may also be the whole photograph
            preprocessing = preprocessing.model_copy(update={"size": None})
        return original.pixels(preprocessing, (self.ball.low, self.ball.high))[0]


def _aliases(name: str) -> list[str]:
    """From the most exact: the path without its ending, then the bare name."""
    path = PurePosixPath(name)
    return [str(path.with_suffix("")), path.stem, path.stem.lstrip("0") or "0"]
