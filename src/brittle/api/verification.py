"""`brittle.verify`: a second look at files on disk."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import torch

from brittle.data.samples import in_range
from brittle.data.sources import Data, open_data
from brittle.errors import BrittleError
from brittle.evaluation.recheck import Checker, FileCheck
from brittle.evaluation.subject import isolated
from brittle.evaluation.whereabouts import recall
from brittle.files import PathLike
from brittle.models.loading import ModelOptions, ModelSpec, load_model
from brittle.models.outputs import SeveralOutputs
from brittle.models.preflight import examine
from brittle.progress import Reporter
from brittle.randomness import uniform
from brittle.result import Result, load


@dataclass(frozen=True)
class Verification:
    files: list[FileCheck]
    same_model: bool  # whether the weights and preprocessing are those of the run

    @property
    def valid(self) -> int:
        return sum(file.valid for file in self.files)

    def __bool__(self) -> bool:
        return self.valid == len(self.files)


def verify(
    run: Result | PathLike,
    model: ModelSpec | None = None,
    *,
    candidates: PathLike | None = None,
    data: Data = None,
    device: str | torch.device | None = None,
    **model_options: Unpack[ModelOptions],
) -> Verification:
    """Read the run's saved images from disk and check them against the model again.

    With `candidates`, a folder of images named like their originals, score those instead.
    `model` and `data` are needed where the run was not given them as paths, or they have moved.
    """
    result = load(run)
    stored, known = result.run, recall(result.run)
    recipe = dict(known.recipe or {})
    if candidates is None and not any(image.file for image in stored.images):
        raise BrittleError(
            f"{result.folder} has no saved images. Use --save-images, or give --candidates."
        )
    spec = recipe.pop("model", None)
    options: Any = {"bounds": stored.settings.bounds}
    if model is None:
        options |= recipe
    if model is None and spec is None:
        raise BrittleError("The run was made from a module in Python. Name it with --model.")
    if candidates is not None and data is None and known.data is None:
        raise BrittleError("The run does not know where its originals are. Give them with --data.")
    given = {key: value for key, value in model_options.items() if value is not None}
    loaded = load_model(spec if model is None else model, **options | given)
    shape = stored.model.input_shape
    loaded.preprocessing = loaded.preprocessing.model_copy(update={"channels": shape[0]})
    with isolated(loaded, device, stored.settings.seed) as place:
        noise = uniform(torch.arange(2, dtype=torch.int32), torch.Size(shape).numel()).view(
            2, *shape
        )
        sample = in_range((noise * 255).byte(), loaded.bounds).to(place)
        try:
            examined = examine(loaded, sample, tune=False)
        except SeveralOutputs:
            loaded.output = stored.model.output
            examined = examine(loaded, sample, tune=False)
        if examined.class_count != len(stored.model.classes):
            raise BrittleError(
                f"{loaded.name} has other classes than the run's model. Use that one."
            )
        checker = Checker(stored, loaded, examined.trusted)
        if candidates is None:
            files = list(checker.saved_files(result.folder))
        else:
            originals = open_data(known.data if data is None else data)
            files = list(
                checker.candidates(Path(candidates), originals.checked(Reporter(False), True))
            )
    return Verification(files, loaded.digest() == stored.model.digest)
